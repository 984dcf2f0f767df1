#pragma once

#include <stdexcept>
#include <string>

namespace bitpress {

// The one exception that the library throws. what() names the place, the cause and the way out.
class Error : public std::runtime_error {
 public:
  enum class Kind {
    Failure,  // the input or the machine is at fault
    Usage,    // the request is wrong whatever the input
  };

  // what() is `message`, after "file: " when a file is given.
  explicit Error(const std::string& message, Kind kind = Kind::Failure, std::string file = {},
                 std::string tensor = {});

  Kind kind() const { return kind_; }
  const std::string& file() const { return file_; }      // may be empty
  const std::string& tensor() const { return tensor_; }  // may be empty

 private:
  Kind kind_;
  std::string file_;
  std::string tensor_;
};

}  // namespace bitpress

// Takes a model to 4 bits, and shows how far its weights moved.

#include <bitpress/compress.h>
#include <bitpress/inspect.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: shrink MODEL OUT\n";
    return 2;
  }
  try {
    bitpress::QuantizeOptions options;
    options.bits = 4;
    options.on_warning = [](const std::string& message) { std::cerr << message << '\n'; };
    const bitpress::Summary summary = bitpress::quantize(argv[1], argv[2], options);

    bitpress::VerifyOptions check;
    check.against = argv[1];
    const double error = bitpress::verify(argv[2], check).relative_error.value_or(0);
    std::cout << summary.bits_per_weight << " bits per weight, " << 100 * error << "% error\n";
  } catch (const bitpress::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

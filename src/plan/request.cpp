#include "plan/request.h"

#include "base/error.h"
#include "base/strings.h"
#include "formats/manifest.h"

namespace bitpress {
namespace {

const Format& choose_format(const QuantizeOptions& options, const Request& request) {
  if (!options.format.empty()) return format_named(options.format);
  const Format* of_recipe = request.recipe.format;
  if (of_recipe != nullptr)
    return of_recipe->traits().writable ? *of_recipe : compressed_tensors_format();
  // Only one format holds these.
  if (!options.kv_cache.empty() ||
      (request.scheme && request.scheme->scheme.activations != Activations::Float)) {
    return compressed_tensors_format();
  }
  return auto_round_format();
}

std::string choose_method(const QuantizeOptions& options, const Recipe& recipe) {
  const bool from_recipe = options.method.empty() && !recipe.method.empty();
  std::string method = lower(from_recipe ? recipe.method : options.method);
  if (method.empty()) return "search";
  if (const std::string fault = method_fault("quantize", method); !fault.empty())
    fail_usage("{}{}", from_recipe ? options.recipe.string() + ": " : "", fault);
  return method;
}

bool wants_fp8_kv_cache(const QuantizeOptions& options, const Request& request) {
  const bool can = request.format == &compressed_tensors_format();
  if (options.kv_cache.empty()) return can && request.recipe.fp8_kv_cache;
  if (lower(options.kv_cache) != "fp8") fail_usage("--kv-cache takes only fp8");
  if (!can)
    fail_usage("the {} format has no scales for the KV cache; use --format compressed-tensors",
               request.format->name());
  return true;
}

}  // namespace

Scheme Request::with_flags(Scheme from_recipe) const {
  Scheme result = scheme ? scheme->scheme : from_recipe;
  if (scheme && !scheme->names_group_size && from_recipe.codec == &kIntegerCodec) {
    result.group_size = from_recipe.group_size;
  }
  if (asym) result.symmetric = false;
  try {
    result =
        checked_scheme(result, bits.value_or(result.bits), group_size.value_or(result.group_size));
  } catch (const Error& error) {
    fail_usage("{}", error.what());
  }
  if (method == "signround" && !has_free_scales(result))
    fail_usage("signround cannot tune {}; use --method gptq", scheme_name(result));
  const std::string fault = format->scheme_fault(result);
  if (fault.empty()) return result;
  std::vector<std::string> others;
  for (const Format* other : all_formats()) {
    if (other->scheme_fault(result).empty()) others.push_back("--format " + other->name());
  }
  fail_usage("the {} format {}; {}", format->name(), fault,
             others.empty()
                 ? "choose another scheme"
                 : fmt::format("for {} use {}", scheme_name(result), fmt::join(others, " or ")));
}

Request read_request(const QuantizeOptions& options) {
  Request request{.ignore = parse_patterns("--ignore", options.ignore),
                  .include = parse_patterns("--include", options.include),
                  .bits = options.bits,
                  .group_size = options.group_size,
                  .asym = options.asym};
  if (!options.scheme.empty()) request.scheme = parse_scheme(options.scheme);
  if (!options.recipe.empty()) request.recipe = load_recipe(options.recipe);
  request.format = &choose_format(options, request);
  request.method = choose_method(options, request.recipe);
  request.fp8_kv_cache = wants_fp8_kv_cache(options, request);
  // A recipe's rates and iterations are those of its own method.
  const Json& settings = request.method == request.recipe.method ? request.recipe.carried : Json();
  request.calibration = read_calibration(options, request.method, settings, request.fp8_kv_cache);
  if (options.recipe.empty()) request.recipe.scheme = request.format->traits().scheme;
  if (request.recipe.format != request.format) request.recipe.carried = nullptr;
  request.names_group_size = options.group_size ||
                             (!options.recipe.empty() && request.recipe.names_group_size) ||
                             (request.scheme && request.scheme->names_group_size);
  request.quantize_adaln = options.quantize_adaln || request.recipe.quantize_adaln;
  request.with_flags(request.recipe.scheme);
  request.budget = read_budget(options, request);
  if (!options.layer_config.empty()) add_layer_config(options.layer_config, request);
  return request;
}

}  // namespace bitpress

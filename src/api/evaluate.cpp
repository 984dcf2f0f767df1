#include "bitpress/evaluate.h"

#include <unistd.h>

#include <algorithm>

#include "api/tally.h"
#include "base/run.h"
#include "base/stopwatch.h"
#include "base/strings.h"
#include "evaluate/report.h"
#include "evaluate/statistics.h"

namespace bitpress {
namespace {

void check_report_path(const fs::path& report) {
  const std::string extension = lower(report.extension().string());
  if (extension != ".html" && extension != ".htm")
    fail_usage("--report {} must end in .html", report.string());
  if (fs::is_directory(report)) fail_file(report, "is a folder; name a file for the report");
  if (access(fs::absolute(report).parent_path().c_str(), W_OK) != 0)
    fail_file(report, "cannot be written, as its folder is missing or read-only; name another");
}

void check_options(const EvaluateOptions& options) {
  if (options.max_tokens.value_or(2) < 2) fail_usage("--max-tokens must be at least 2");
  if (options.seed < 0) fail_usage("--seed must not be negative");
  if (!options.report.empty()) check_report_path(options.report);
}

bool same_shapes(const Model& a, const Model& b) {
  const auto same = [](const auto& x, const auto& y) {
    const Layer& left = x.second.matrix->layer;
    const Layer& right = y.second.matrix->layer;
    return x.first == y.first && left.rows == right.rows && left.cols == right.cols;
  };
  if (a.vocabulary() != b.vocabulary() || a.blocks() != b.blocks()) return false;
  for (size_t block = 0; block < a.blocks(); ++block) {
    if (!std::ranges::equal(a.outline(block).linears(), b.outline(block).linears(), same))
      return false;
  }
  return true;
}

std::string size_of(const Model& model) {
  return fmt::format("{} of width {} and a vocabulary of {}", count_of(model.blocks(), "block"),
                     model.hidden(), model.vocabulary());
}

Windows choose_text(const Model& writer, const fs::path& tokenizer,
                    const EvaluateOptions& options) {
  size_t context = choose_context(writer, options.context);
  if (options.max_tokens && static_cast<size_t>(*options.max_tokens) < context) {
    if (options.context) {
      fail_usage("--max-tokens {} does not fill one window; raise it, or lower --context {}",
                 *options.max_tokens, context);
    }
    context = *options.max_tokens;
  }
  if (options.text.empty()) {
    const size_t count = options.max_tokens ? *options.max_tokens / context : kDefaultSamples;
    return own_windows(writer, count, context, options.seed, options);
  }
  return read_windows(options.text, tokenizer, writer.vocabulary(), context,
                      options.max_tokens ? *options.max_tokens : SIZE_MAX);
}

// The report can do without one.
std::unique_ptr<Tokenizer> try_tokenizer(const fs::path& file, const RunOptions& run) {
  try {
    return std::make_unique<Tokenizer>(file);
  } catch (const Error& error) {
    warn(run, fmt::format("the report shows token ids for words: {}", error.what()));
    return nullptr;
  }
}

Evaluation run_evaluation(const std::string& name, const EvaluateOptions& options) {
  const Stopwatch stopwatch;
  check_options(options);
  const std::unique_ptr<Device> device = open_device(options);
  const std::unique_ptr<Source> checkpoint = open_source(name, options.component, options);
  const Model model(*checkpoint, *device);
  fs::path tokenizer = tokenizer_file(*checkpoint);

  std::unique_ptr<Source> original;
  std::unique_ptr<Model> source;
  if (!options.against.empty()) {
    original = open_source(options.against, checkpoint->checkpoint().location().component, options);
    source = std::make_unique<Model>(*original, *device);
    if (!same_shapes(model, *source)) {
      fail_file(options.against,
                "is not the source of {}, as their layers differ: it has {}, and the model has {}; "
                "name the checkpoint that was compressed",
                name, size_of(*source), size_of(model));
    }
    if (!fs::exists(tokenizer)) tokenizer = tokenizer_file(*original);
  }

  const Windows windows = choose_text(source ? *source : model, tokenizer, options);
  const Scores scores = score(model, source.get(), windows, options);
  Evaluation result = summarize(scores);
  result.comparable = !options.text.empty();
  if (!options.report.empty()) {
    Report report{.model = {name, inspect_source(*checkpoint)},
                  .text = options.text.filename().string(),
                  .evaluation = result,
                  .layers = measure_layers(model, source.get()),
                  .kl = scores.kl};
    if (source) {
      report.source = {options.against, inspect_source(*original)};
      report.passages = worst_passages(scores, windows, try_tokenizer(tokenizer, options).get());
    }
    replace_file(options.report, to_html(report));
  }
  result.seconds = stopwatch.seconds();
  return result;
}

}  // namespace

Evaluation evaluate(const std::string& model, const EvaluateOptions& options) {
  return with_file_errors([&] { return run_evaluation(model, options); });
}

}  // namespace bitpress

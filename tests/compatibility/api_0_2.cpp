// A program written against the headers of 0.2.0. It uses every function and field, by name and by
// position, and must keep compiling and passing as it is. Given tests/frozen and an empty folder.

#include <bitpress/compress.h>
#include <bitpress/devices.h>
#include <bitpress/error.h>
#include <bitpress/evaluate.h>
#include <bitpress/inspect.h>
#include <bitpress/run.h>
#include <bitpress/summary.h>

#include <fstream>
#include <iostream>
#include <iterator>
#include <type_traits>

namespace {

namespace fs = std::filesystem;
namespace bp = bitpress;
using Strings = std::vector<std::string>;

int failures = 0;

void check(bool holds, const char* claim, int line) {
  if (holds) return;
  ++failures;
  std::cerr << "line " << line << ": " << claim << "\n";
}
#define CHECK(...) check((__VA_ARGS__), #__VA_ARGS__, __LINE__)

// The field is still a T, so references to it bind, and it got the value that stood in its place.
template <class T, class Field>
bool is(const Field& field, const T& value) {
  static_assert(std::is_same_v<Field, T>);
  return field == value;
}
using Int = std::optional<int>;
using Real = std::optional<double>;
using Size = uint64_t;
using Text = std::string;

bool holds(const fs::path& file, const std::string& words) {
  std::ifstream stream(file);
  return std::string(std::istreambuf_iterator<char>(stream), {}).find(words) != std::string::npos;
}

template <class Call>
std::optional<bp::Error> error_of(const Call& call) {
  try {
    call();
  } catch (const bp::Error& error) {
    return error;
  }
  return std::nullopt;
}

// Each struct is initialized by position and by designators, and both must give these values.

void run_options() {
  for (const bp::Progress& p :
       {bp::Progress{"a", 1, 2, "b"}, {.stage = "a", .done = 1, .total = 2, .unit = "b"}}) {
    CHECK(is<std::string_view>(p.stage, "a") && is<Size>(p.done, 1) && is<Size>(p.total, 2) &&
          is<std::string_view>(p.unit, "b"));
  }
  const auto progress = [](const bp::Progress&) {};
  const auto warning = [](const std::string&) {};
  const auto chat = [](const fs::path&, const std::string& record) { return record; };
  for (const bp::RunOptions& o : {bp::RunOptions{1, 2, progress, warning, "cpu", chat},
                                  {.threads = 1,
                                  .memory = 2,
                                  .on_progress = progress,
                                  .on_warning = warning,
                                  .device = "cpu",
                                  .render_chat = chat}}) {
    CHECK(is(o.threads, 1) && is<Size>(o.memory, 2) && o.on_progress && o.on_warning &&
          is<Text>(o.device, "cpu") && o.render_chat("", "a") == "a");
  }
}

void write_options() {
  for (const bp::Task& t : {bp::Task{"a", 1}, {.job = "a", .file = 1}})
    CHECK(is<Text>(t.job, "a") && is<Size>(t.file, 1));
  const bp::Distribute distribute = [](const std::vector<bp::Task>&,
                                       const std::function<void(const bp::Task&)>&) {};
  const bp::Task task{"b", 2};
  for (const bp::WriteOptions& o :
       {bp::WriteOptions{{}, "a", true, false, 1, true, distribute, task},
        {.component = "a",
        .dry_run = true,
        .overwrite = false,
        .max_shard_size = 1,
        .stream = true,
        .distribute = distribute,
        .task = task}}) {
    CHECK(is<Text>(o.component, "a") && is(o.dry_run, true) && is(o.overwrite, false) &&
          is<Size>(o.max_shard_size, 1) && is(o.stream, true) && o.distribute && o.task->file == 2);
  }
  for (const bp::CalibratedOptions& o : {bp::CalibratedOptions{{}, "a", 1, 2, 3, 4, 0.5, 6},
                                         {.calibration = "a",
                                         .samples = 1,
                                         .context = 2,
                                         .batch = 3,
                                         .iters = 4,
                                         .lr = 0.5,
                                         .seed = 6}}) {
    CHECK(is<fs::path>(o.calibration, "a") && is<Int>(o.samples, 1) && is<Int>(o.context, 2) &&
          is<Int>(o.batch, 3) && is<Int>(o.iters, 4) && is<Real>(o.lr, 0.5) && is<Int>(o.seed, 6));
  }
  for (const bp::QuantizeOptions& o :
       {bp::QuantizeOptions{
            {}, "a", "b", 1, 2, true, "c", "d", {"e"}, {"f"}, false, "g", 3.5, 4, {"h"}, "i"},
        {.format = "a",
        .method = "b",
        .bits = 1,
        .group_size = 2,
        .asym = true,
        .scheme = "c",
        .recipe = "d",
        .ignore = {"e"},
        .include = {"f"},
        .quantize_adaln = false,
        .kv_cache = "g",
        .avg_bits = 3.5,
        .size = 4,
        .options = {"h"},
        .layer_config = "i"}}) {
    CHECK(is<Text>(o.format, "a") && is<Text>(o.method, "b") && is<Int>(o.bits, 1) &&
          is<Int>(o.group_size, 2) && is(o.asym, true) && is<Text>(o.scheme, "c") &&
          is<fs::path>(o.recipe, "d") && is<Strings>(o.ignore, {"e"}) &&
          is<Strings>(o.include, {"f"}) && is(o.quantize_adaln, false) &&
          is<Text>(o.kv_cache, "g") && is<Real>(o.avg_bits, 3.5) &&
          is<std::optional<Size>>(o.size, 4) && is<Strings>(o.options, {"h"}) &&
          is<Text>(o.layer_config, "i"));
  }
  for (const bp::SparsifyOptions& o :
       {bp::SparsifyOptions{{}, "a", "b", true, false, true, "c", false, "d", {"e"}},
        {.pattern = "a",
        .method = "b",
        .skip_prune = true,
        .skip_slide = false,
        .compress = true,
        .scheme = "c",
        .bitnet = false,
        .recipe = "d",
        .ignore = {"e"}}}) {
    CHECK(is<Text>(o.pattern, "a") && is<Text>(o.method, "b") && is(o.skip_prune, true) &&
          is(o.skip_slide, false) && is(o.compress, true) && is<Text>(o.scheme, "c") &&
          is(o.bitnet, false) && is<fs::path>(o.recipe, "d") && is<Strings>(o.ignore, {"e"}));
  }
  for (const bp::DequantizeOptions& o : {bp::DequantizeOptions{{}, "a"}, {.dtype = "a"}})
    CHECK(is<Text>(o.dtype, "a"));
  for (const bp::ConvertOptions& o : {bp::ConvertOptions{{}, "a"}, {.format = "a"}})
    CHECK(is<Text>(o.format, "a"));

  const bp::QuantizeOptions quantize{{{{3}, "a"}, "b"}, "c"};
  const bp::SparsifyOptions sparsify{{{{3}, "a"}, "b"}, "c"};
  CHECK(quantize.threads == 3 && quantize.component == "a" && quantize.calibration == "b");
  CHECK(sparsify.threads == 3 && sparsify.component == "a" && sparsify.calibration == "b");
  CHECK(bp::DequantizeOptions{{{3}, "a"}}.threads == 3 && bp::ConvertOptions{{{3}}}.threads == 3);
}

void read_options() {
  for (const bp::InspectOptions& o : {bp::InspectOptions{{}, "a"}, {.component = "a"}})
    CHECK(is<Text>(o.component, "a"));
  for (const bp::VerifyOptions& o : {bp::VerifyOptions{{}, "a"}, {.against = "a"}})
    CHECK(is<Text>(o.against, "a"));
  for (const bp::EvaluateOptions& o :
       {bp::EvaluateOptions{{}, "a", "b", 1, 2, 3, "c"},
        {.against = "a", .text = "b", .context = 1, .max_tokens = 2, .seed = 3, .report = "c"}}) {
    CHECK(is<Text>(o.against, "a") && is<fs::path>(o.text, "b") && is<Int>(o.context, 1) &&
          is<Int>(o.max_tokens, 2) && is(o.seed, 3) && is<fs::path>(o.report, "c"));
  }
  const auto text = [](std::string_view) {};
  for (const bp::GenerateOptions& o :
       {bp::GenerateOptions{{}, 1, 0.5, 2, text},
        {.max_tokens = 1, .temperature = 0.5, .seed = 2, .on_text = text}})
    CHECK(is(o.max_tokens, 1) && is(o.temperature, 0.5) && is(o.seed, 2) && o.on_text);
  CHECK(bp::VerifyOptions{{{3}, "a"}}.threads == 3 && bp::EvaluateOptions{{{3}}}.threads == 3 &&
        bp::GenerateOptions{{{3}, "a"}}.component == "a");
}

void summaries() {
  using Fit = bp::BudgetFit;
  const Fit fit{true, 0.5, {"a"}, {{"b", "c", 1, 1.5}}, {{2.5, 2, 3.5}}};
  const Fit named_fit{.measured = true,
                      .loss = 0.5,
                      .options = {"a"},
                      .mix = {Fit::Choice{.layers = "b", .scheme = "c", .bytes = 1, .loss = 1.5}},
                      .curve = {Fit::Point{.bits_per_weight = 2.5, .bytes = 2, .loss = 3.5}}};
  for (const Fit& f : {fit, named_fit}) {
    const Fit::Choice& c = f.mix.at(0);
    const Fit::Point& p = f.curve.at(0);
    CHECK(is(f.measured, true) && is(f.loss, 0.5) && is<Strings>(f.options, {"a"}));
    CHECK(is<Text>(c.layers, "b") && is<Text>(c.scheme, "c") && is<Size>(c.bytes, 1) &&
          is(c.loss, 1.5));
    CHECK(is(p.bits_per_weight, 2.5) && is<Size>(p.bytes, 2) && is(p.loss, 3.5));
  }
  // clang-format off
  const bp::Summary summary{
      "a", "b", "c", "d", "e", "f", true, 0.5, 1, 2, 3, 1.5, 4, 5, 6,
      {{"g", "h", 7, 8, 9}}, {{"i", "j", "k", 10}}, {{"l", 11}}, {"m"}, {"n"},
      {{"o", true, "p", {12}}}, fit};
  const bp::Summary named{
      .command = "a", .source = "b", .output = "c", .format = "d", .method = "e",
      .calibration = "f", .dry_run = true, .seconds = 0.5, .source_bytes = 1, .output_bytes = 2,
      .tensor_bytes = 3, .bits_per_weight = 1.5, .resumed_bytes = 4, .compressed_tensors = 5,
      .copied_tensors = 6,
      .groups = {{.action = "g", .detail = "h", .tensors = 7, .source_bytes = 8, .output_bytes = 9}},
      .tensors = {{.name = "i", .action = "j", .detail = "k", .output_bytes = 10}},
      .fallbacks = {{.what = "l", .count = 11}}, .warnings = {"m"}, .left_out = {"n"},
      .runtimes = {{.name = "o", .loads = true, .note = "p", .tensor_parallel = {12}}},
      .budget = fit};
  // clang-format on
  for (const bp::Summary& s : {summary, named}) {
    CHECK(is<Text>(s.command, "a") && is<Text>(s.source, "b") && is<Text>(s.output, "c") &&
          is<Text>(s.format, "d") && is<Text>(s.method, "e") && is<Text>(s.calibration, "f") &&
          is(s.dry_run, true) && is(s.seconds, 0.5) && is<Size>(s.source_bytes, 1) &&
          is<Size>(s.output_bytes, 2) && is<Size>(s.tensor_bytes, 3) &&
          is(s.bits_per_weight, 1.5) && is<Size>(s.resumed_bytes, 4) &&
          is<Size>(s.compressed_tensors, 5) && is<Size>(s.copied_tensors, 6) &&
          is<Strings>(s.warnings, {"m"}) && is<Strings>(s.left_out, {"n"}) && s.budget->measured);
    const bp::TensorGroup& g = s.groups.at(0);
    CHECK(is<Text>(g.action, "g") && is<Text>(g.detail, "h") && is<Size>(g.tensors, 7) &&
          is<Size>(g.source_bytes, 8) && is<Size>(g.output_bytes, 9));
    const bp::PlannedTensor& t = s.tensors.at(0);
    CHECK(is<Text>(t.name, "i") && is<Text>(t.action, "j") && is<Text>(t.detail, "k") &&
          is<Size>(t.output_bytes, 10));
    const bp::Fallback& f = s.fallbacks.at(0);
    CHECK(is<Text>(f.what, "l") && is<Size>(f.count, 11));
    const bp::RuntimeSupport& r = s.runtimes.at(0);
    CHECK(is<Text>(r.name, "o") && is(r.loads, true) && is<Text>(r.note, "p") &&
          is<std::vector<int>>(r.tensor_parallel, {12}));
  }
}

void inspections() {
  for (const bp::Inspection& i :
       {bp::Inspection{"a", "b", "c", 1, 2, 3, 0.5, {{"d", 4, 5, 6}}, {{"e"}}},
        {.format = "a",
        .model_type = "b",
        .component = "c",
        .shards = 1,
        .tensor_bytes = 2,
        .parameters = 3,
        .bits_per_weight = 0.5,
        .groups = {{.detail = "d", .tensors = 4, .parameters = 5, .bytes = 6}},
        .runtimes = {{.name = "e"}}}}) {
    CHECK(is<Text>(i.format, "a") && is<Text>(i.model_type, "b") && is<Text>(i.component, "c") &&
          is<Size>(i.shards, 1) && is<Size>(i.tensor_bytes, 2) && is<Size>(i.parameters, 3) &&
          is(i.bits_per_weight, 0.5) && i.runtimes.at(0).name == "e");
    const bp::Inspection::Group& g = i.groups.at(0);
    CHECK(is<Text>(g.detail, "d") && is<Size>(g.tensors, 4) && is<Size>(g.parameters, 5) &&
          is<Size>(g.bytes, 6));
  }
  for (const bp::Verification& v :
       {bp::Verification{"a", 1, 0.5, {{"b", 1.5, 2.5}}},
        {.format = "a",
        .tensors_checked = 1,
        .relative_error = 0.5,
        .errors = {{.name = "b", .relative_error = 1.5, .max_abs_error = 2.5}}}}) {
    const bp::Verification::TensorError& e = v.errors.at(0);
    CHECK(is<Text>(v.format, "a") && is<Size>(v.tensors_checked, 1) &&
          is<Real>(v.relative_error, 0.5));
    CHECK(is<Text>(e.name, "b") && is(e.relative_error, 1.5) && is(e.max_abs_error, 2.5));
  }
  for (const bp::Devices& d :
       {bp::Devices{1, "a", true, "b", {{"c", "d", 2, 3, "e"}}, {{"f", "g", "h"}}},
        {.threads = 1,
        .instructions = "a",
        .built_with_cuda = true,
        .problem = "b",
        .gpus = {{.device = "c", .name = "d", .capability = 2, .memory = 3, .problem = "e"}},
        .libraries = {{.name = "f", .use = "g", .problem = "h"}}}}) {
    const bp::Devices::Gpu& g = d.gpus.at(0);
    const bp::Devices::Library& l = d.libraries.at(0);
    CHECK(is<Size>(d.threads, 1) && is<Text>(d.instructions, "a") && is(d.built_with_cuda, true) &&
          is<Text>(d.problem, "b"));
    CHECK(is<Text>(g.device, "c") && is<Text>(g.name, "d") && is(g.capability, 2) &&
          is<Size>(g.memory, 3) && is<Text>(g.problem, "e"));
    CHECK(is<Text>(l.name, "f") && is<Text>(l.use, "g") && is<Text>(l.problem, "h"));
  }
}

void evaluations() {
  using Comparison = bp::Evaluation::Comparison;
  for (const bp::Evaluation& e :
       {bp::Evaluation{{1, 2}, 3, 4, 5, true, Comparison{{6}, {7}, 8, {9}, {10}}, 11},
        {.perplexity = bp::Estimate{.value = 1, .error = 2},
        .tokens = 3,
        .windows = 4,
        .context = 5,
        .comparable = true,
        .comparison = Comparison{.reference_perplexity = {6},
                      .kl_mean = {7},
                      .kl_p99 = 8,
                      .top1_agreement = {9},
                      .block_errors = {10}},
        .seconds = 11}}) {
    const Comparison& c = e.comparison.value();
    CHECK(is(e.perplexity.value, 1.0) && is<Real>(e.perplexity.error, 2) && is<Size>(e.tokens, 3) &&
          is<Size>(e.windows, 4) && is<Size>(e.context, 5) && is(e.comparable, true) &&
          is(e.seconds, 11.0));
    CHECK(c.reference_perplexity.value == 6 && c.kl_mean.value == 7 && is(c.kl_p99, 8.0) &&
          c.top1_agreement.value == 9 && is<std::vector<double>>(c.block_errors, {10}));
  }
  using Ids = std::vector<int32_t>;
  for (const bp::Generation& g :
       {bp::Generation{"a", {1}, {2}, true, 0.5},
        {.text = "a", .prompt_ids = {1}, .token_ids = {2}, .ended = true, .seconds = 0.5}}) {
    CHECK(is<Text>(g.text, "a") && is<Ids>(g.prompt_ids, {1}) && is<Ids>(g.token_ids, {2}) &&
          is(g.ended, true) && is(g.seconds, 0.5));
  }
}

// The calls themselves. The source is a Llama of one block, whose q, k and v are too narrow to
// pack.

void writing(const std::string& source, const fs::path& ids) {
  const bp::Summary plain = bp::quantize(source, "default");
  CHECK(plain.command == "quantize" && plain.source == source && plain.output == "default" &&
        plain.format == "auto-round" && plain.method == "search" && plain.compressed_tensors == 4 &&
        plain.copied_tensors == 8 && plain.tensor_bytes < plain.source_bytes && !plain.budget);

  bp::QuantizeOptions options{.format = "gptq", .bits = 8, .ignore = {"mlp"}};
  options.dry_run = true;
  const bp::Summary plan = bp::quantize(source, "planned", options);
  CHECK(plan.dry_run && plan.format == "gptq" && plan.compressed_tensors == 1 &&
        plan.tensors.size() == 12 && plan.bits_per_weight > 8 && !fs::exists("planned"));

  const bp::Summary mixed =
      bp::quantize(source, "mixed", {.avg_bits = 10, .options = {"W4G32", "W8G32"}});
  CHECK(mixed.bits_per_weight <= 10 && mixed.budget.value().options.size() == 2 &&
        !mixed.budget->mix.empty() && !mixed.budget->curve.empty());

  Strings warnings;
  options = {{{}, ids, 4, 8, 2, 3, 0.125, 5}, "auto-round", "signround"};
  options.on_warning = [&](const std::string& warning) { warnings.push_back(warning); };
  CHECK(!bp::quantize(source, "tuned", options).calibration.empty());
  CHECK(!warnings.empty());  // the file fills only three windows
  for (const char* setting : {"\"seqlen\": 8", "\"batch_size\": 2", "\"iters\": 3", "0.125"})
    CHECK(holds("tuned/config.json", setting));

  CHECK(bp::sparsify(source, "slid").method == "magnitude");
  CHECK(bp::sparsify(source, "small", {.method = "random", .compress = true}).method == "random");
  CHECK(bp::dequantize("default", "bf16").tensor_bytes * 2 ==
        bp::dequantize("default", "f32", {.dtype = "f32"}).tensor_bytes);
  CHECK(bp::convert("default", "converted", {.format = "gptq"}).format == "gptq");
}

void distributing(const std::string& source) {
  bp::QuantizeOptions options;
  options.max_shard_size = 4000;
  size_t done = 0;
  options.distribute = [&, worker = options](const auto& tasks, const auto& finished) mutable {
    for (const bp::Task& task : tasks) {
      worker.task = task;
      bp::quantize(source, "spread", worker);
      finished(task);
      ++done;
    }
  };
  bp::quantize(source, "spread", options);
  CHECK(done > 1 && bp::inspect("spread").shards == done);
  CHECK(bp::verify("spread", {.against = "default"}).relative_error == 0.0);
}

void reading(const std::string& source, const fs::path& ids) {
  const bp::Inspection found = bp::inspect("default", bp::InspectOptions{});
  CHECK(found.format == "auto-round" && found.model_type == "llama" && found.shards == 1 &&
        found.parameters == 10336 && found.bits_per_weight > 4 && !found.runtimes.empty());
  CHECK(!bp::verify("default").relative_error);
  const bp::Verification verified = bp::verify("default", {.against = source});
  CHECK(verified.errors.size() == 4 && verified.relative_error > 0.0);

  const bp::Evaluation loss =
      bp::evaluate("default", {.against = source, .text = ids, .context = 8, .report = "a.html"});
  CHECK(loss.tokens == 21 && loss.windows == 3 && loss.comparable && loss.perplexity.error &&
        loss.comparison.value().kl_mean.value > 0 && fs::exists("a.html"));
  CHECK(!bp::evaluate(source).comparison);

  std::ofstream("chat.jsonl") << R"({"messages": [{"role": "user", "content": "a"}]})"
                              << "\n";
  bp::EvaluateOptions chat{.text = "chat.jsonl", .context = 4};
  chat.render_chat = [](const fs::path&, const std::string&) { return "abcdefgh"; };
  CHECK(bp::evaluate(source, chat).windows == 2);

  std::string seen;
  const bp::Generation written = bp::generate(
      source, "ab", {.max_tokens = 3, .on_text = [&](std::string_view text) { seen += text; }});
  CHECK(written.prompt_ids == std::vector<int32_t>{0, 1} && written.token_ids.size() == 3 &&
        written.text == seen && seen.size() == 3);
  CHECK(bp::generate(source, "ab").text.starts_with(seen));

  CHECK(!bp::devices().instructions.empty() && bp::devices({.threads = 1}).threads == 1);
  CHECK(bp::version().find('.') != std::string_view::npos);
}

void failing(const std::string& source) {
  using Kind = bp::Error::Kind;
  const bp::Error own("a", Kind::Usage, "b", "c");
  const std::runtime_error& base = own;
  CHECK(base.what() == Text("b: a") && own.kind() == Kind::Usage && is<Text>(own.file(), "b") &&
        is<Text>(own.tensor(), "c") && bp::Error("a").kind() == Kind::Failure);

  CHECK(error_of([&] { bp::quantize(source, "x", {.bits = 99}); }).value().kind() == Kind::Usage);
  const bp::Error misfit = error_of([&] { bp::quantize(source, "x", {.group_size = 64}); }).value();
  CHECK(misfit.kind() == Kind::Failure && !misfit.tensor().empty());

  bp::QuantizeOptions options;
  CHECK(error_of([&] { bp::quantize(source, "default", options); }).has_value());
  options.overwrite = true;
  CHECK(!error_of([&] { bp::quantize(source, "default", options); }));

  options.on_progress = [](const bp::Progress&) { throw bp::Error("stop"); };
  CHECK(error_of([&] { bp::quantize(source, "stopped", options); }).value().what() == Text("stop"));
  CHECK(!fs::exists("stopped"));
}

}  // namespace

int main(int count, char** words) {  // NOLINT(bugprone-exception-escape): that fails the test
  if (count != 3) return 2;
  const fs::path frozen = fs::absolute(words[1]);
  const std::string source = frozen / "source";
  fs::current_path(words[2]);
  run_options();
  write_options();
  read_options();
  summaries();
  inspections();
  evaluations();
  writing(source, frozen / "ids.jsonl");
  distributing(source);
  reading(source, frozen / "ids.jsonl");
  failing(source);
  return failures == 0 ? 0 : 1;
}

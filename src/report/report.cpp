#include "report/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "base/strings.h"
#include "report/html.h"

namespace bitpress {
namespace {

using html::escape;

std::string plus_minus(const Estimate& estimate, double factor = 1) {
  return estimate.error ? fmt::format("± {:.2g} ", factor * *estimate.error) : "";
}

std::string introduction(const Report& report) {
  const Evaluation& result = report.evaluation;
  const Inspection& model = report.model.inspection;
  const std::string text =
      !report.text.empty()
          ? report.text
          : fmt::format(
                "text that the {} wrote itself, whose perplexity is not comparable with any other",
                report.source ? "source" : "model");
  return fmt::format(
      "<p>{}</p>\n",
      escape(fmt::format(
          "{}{}. Measured on {} in {} of {}, from {}.",
          model.format == "plain" ? "A plain checkpoint" : "In " + model.format + " format",
          report.source ? ", against " + report.source->name : "", count_of(result.tokens, "token"),
          count_of(result.windows, "window"), result.context, text)));
}

std::string cards(const Report& report) {
  const Evaluation& result = report.evaluation;
  const Inspection& model = report.model.inspection;
  std::string size = fmt::format("{:.2f} bits per weight", model.bits_per_weight);
  std::string perplexity = plus_minus(result.perplexity);
  std::string others;
  if (report.source && result.comparison) {
    const Evaluation::Comparison& loss = *result.comparison;
    const uint64_t bytes = report.source->inspection.tensor_bytes;
    size += fmt::format(", {:.0f}% of {}", 100.0 * model.tensor_bytes / bytes, format_bytes(bytes));
    perplexity += fmt::format("({:+.1f}% on {:.4g})",
                              100 * (result.perplexity.value / loss.reference_perplexity.value - 1),
                              loss.reference_perplexity.value);
    others = html::card("Mean KL", fmt::format("{:.3g}", loss.kl_mean.value),
                        fmt::format("{}nats; 99th percentile {:.3g}", plus_minus(loss.kl_mean),
                                    loss.kl_p99)) +
             html::card("Same top choice", fmt::format("{:.1f}%", 100 * loss.top1_agreement.value),
                        plus_minus(loss.top1_agreement, 100) + "of tokens");
  }
  return fmt::format(
      "<div class=\"cards\">\n{}{}{}</div>\n",
      html::card("Size", format_bytes(model.tensor_bytes), size),
      html::card("Perplexity", fmt::format("{:.4g}", result.perplexity.value), perplexity), others);
}

// A row for each kind of layer, and a column for each block.
std::string layer_map(const std::vector<LayerLoss>& layers,
                      const std::function<std::string(const LayerLoss&)>& cell) {
  const size_t blocks = layers.back().block + 1;
  std::map<std::string, std::vector<std::string>> rows;
  for (const LayerLoss& layer : layers)
    rows.try_emplace(layer.name, blocks, "<td>").first->second[layer.block] = cell(layer);
  std::string table = R"(<div class="map"><table><tr><th scope="row">block)";
  for (size_t block = 0; block < blocks; ++block) table += fmt::format("<th>{}", block);
  for (const auto& [name, cells] : rows)
    table += fmt::format("\n<tr><th scope=\"row\">{}{}", escape(name), fmt::join(cells, ""));
  return table + "</table></div>\n";
}

std::string bits_map(const std::vector<LayerLoss>& layers) {
  return html::heading("Bits by layer", "Bits for each weight, scales included.") +
         layer_map(layers, [](const LayerLoss& layer) {
           return fmt::format(R"(<td title="{}" style="{}">{:.2g})", escape(layer.storage),
                              html::shade(layer.bits_per_weight / 20, false),
                              layer.bits_per_weight);
         });
}

std::string budget_chart(const BudgetFit& fit, double bits_per_weight) {
  std::vector<html::Dot> dots;
  for (const BudgetFit::Point& point : fit.curve)
    dots.push_back({point.bits_per_weight, point.loss, fmt::format("{:.2g}", point.loss)});
  return html::heading(
             "Loss by budget",
             fmt::format("The {} of the best mix at each number of bits per weight.",
                         fit.measured ? "predicted KL" : "loss, estimated without data,")) +
         html::line_chart(dots, {bits_per_weight, 0, "this model"});
}

std::string error_map(const std::vector<LayerLoss>& layers) {
  double least = 1;
  double most = 0;
  for (const LayerLoss& layer : layers) {
    least = std::min(least, layer.relative_error.value_or(0));
    most = std::max(most, layer.relative_error.value_or(0));
  }
  return html::heading("Weight error by layer", "Distance from the source's weights, in percent.") +
         layer_map(layers, [&](const LayerLoss& layer) {
           const double error = layer.relative_error.value_or(0);
           return fmt::format(
               R"(<td title="{:.3f}%" style="{}">{:.{}f})", 100 * error,
               html::shade((error - 0.9 * least) / (most - 0.9 * least + 1e-12), true), 100 * error,
               most < 0.1 ? 1 : 0);
         });
}

std::string block_chart(const std::vector<double>& errors) {
  std::vector<html::Bar> bars;
  const size_t step = errors.size() / 48 + 1;
  for (size_t block = 0; block < errors.size(); ++block) {
    bars.push_back({errors[block], block % step == 0 ? std::to_string(block) : "",
                    fmt::format("block {}: {:.2f}%", block, 100 * errors[block])});
  }
  return html::heading("Error after each block",
                       "How far a token's hidden state lies from the source's, on average. A jump "
                       "marks a block that deserves more bits.") +
         html::bar_chart(bars, fmt::format("{:.3g}%", 100 * std::ranges::max(errors)));
}

std::string kl_chart(const std::vector<float>& kl) {
  constexpr int kPerDecade = 5;
  constexpr int kDecades = 6;
  const int end =
      static_cast<int>(std::floor(std::log10(std::max(std::ranges::max(kl), 1e-4F)))) + 1;
  const auto edge = [&](size_t bin) {
    return std::pow(10, end - kDecades + 1.0 * bin / kPerDecade);
  };
  std::vector<html::Bar> bars(kPerDecade * kDecades);
  for (const float value : kl) {
    const double place = kPerDecade * std::log10(std::max(value / edge(0), 1.0));
    ++bars[std::min(static_cast<size_t>(place), bars.size() - 1)].value;
  }
  double most = 0;
  for (size_t i = 0; i < bars.size(); ++i) {
    if (i % kPerDecade == 0) bars[i].label = fmt::format("{}{:g}", i == 0 ? "≤ " : "", edge(i));
    bars[i].hint = fmt::format("{} tokens up to {:.2g}", bars[i].value, edge(i + 1));
    most = std::max(most, bars[i].value);
  }
  return html::heading("KL by token",
                       "How many predictions moved by how much, in nats, on a logarithmic axis.") +
         html::bar_chart(bars, fmt::format("{} tokens", most));
}

std::string quotations(const std::vector<Passage>& passages) {
  double most = 1e-9;
  for (const Passage& passage : passages) {
    for (const Passage::Token& token : passage.tokens) most = std::max(most, token.kl);
  }
  std::string text = html::heading("Worst-hit passages",
                                   "The darker a token, the more the prediction for it changed.");
  for (const Passage& passage : passages) {
    text += fmt::format("<small>From token {}, mean KL {:.3g}</small><blockquote>",
                        passage.first_token, passage.kl_mean);
    for (const Passage::Token& token : passage.tokens) {
      text += fmt::format(R"(<span title="KL {:.3g}" style="{}">{}</span>)", token.kl,
                          html::shade(token.kl / most, true), escape(token.text));
    }
    text += "</blockquote>\n";
  }
  return text;
}

}  // namespace

std::string to_html(const Report& report) {
  std::string body = introduction(report) + cards(report) + bits_map(report.layers);
  if (report.budget) body += budget_chart(*report.budget, report.model.inspection.bits_per_weight);
  if (const auto& loss = report.evaluation.comparison) {
    body += error_map(report.layers) + block_chart(loss->block_errors) + kl_chart(report.kl) +
            quotations(report.passages);
  } else {
    body += html::heading("What was lost", "Add --against SOURCE to see the errors and the KL.");
  }
  return html::page(report.model.name, body);
}

}  // namespace bitpress

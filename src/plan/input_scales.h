#pragma once

#include "plan/choose.h"

// Schemes with static activations store a scale for each layer's inputs.

namespace bitpress {

// Layers that calibration text never reaches get the nearest scheme that needs no such scale.
void spare_unreached_layers(std::vector<Choice>& choices, Plan& plan);

// A job for each scale: to be measured, or for a recoded layer the source's.
void add_input_scales(Plan& plan);

// Whether a job that is measured is such a scale, and not one of the KV cache's.
bool is_input_scale(const Job& job);
// What a job that is measured stores, for activations up to this magnitude.
float activation_scale(const Job& job, float largest);

}  // namespace bitpress

#pragma once

#include "formats/format.h"

namespace bitpress {

// GPT-OSS as it is published: experts in MXFP4, and the rest in float. Only read.
const Format& gpt_oss_format();

}  // namespace bitpress

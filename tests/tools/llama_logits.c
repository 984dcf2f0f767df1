// Writes llama.cpp's logits for one sequence as raw F32. tests/e2e/gguf_models.py compiles it.
//
// usage: llama_logits MODEL OUT ID...

#include <llama.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char** argv) {
  const int count = argc - 3;
  if (count < 1) return 2;
  llama_backend_init();
  struct llama_model_params loading = llama_model_default_params();
  loading.n_gpu_layers = 0;
  struct llama_model* model = llama_model_load_from_file(argv[1], loading);
  if (model == NULL) return 1;

  // A cache in F32 leaves only the weights' own rounding.
  struct llama_context_params running = llama_context_default_params();
  running.n_ctx = running.n_batch = running.n_ubatch = count;
  running.n_threads = running.n_threads_batch = 1;
  running.type_k = running.type_v = GGML_TYPE_F32;
  running.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  struct llama_context* context = llama_init_from_model(model, running);
  if (context == NULL) return 1;

  struct llama_batch batch = llama_batch_init(count, 0, 1);
  for (batch.n_tokens = 0; batch.n_tokens < count; ++batch.n_tokens) {
    const int i = batch.n_tokens;
    batch.token[i] = atoi(argv[3 + i]);
    batch.pos[i] = i;
    batch.n_seq_id[i] = batch.logits[i] = 1;
    batch.seq_id[i][0] = 0;
  }
  if (llama_decode(context, batch) != 0) return 1;
  const size_t size = (size_t)count * llama_vocab_n_tokens(llama_model_get_vocab(model));
  FILE* out = fopen(argv[2], "wb");
  return out == NULL || fwrite(llama_get_logits(context), sizeof(float), size, out) != size ||
         fclose(out) != 0;
}

{"llama", {Loads, Loads, Loads, true}},

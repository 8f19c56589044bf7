"""Language and speech models inside `generate`, beside llama.cpp and CTranslate2."""

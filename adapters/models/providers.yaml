# The fields are those of `Provider`, in providers.py.
openai:
  keys: [OPENAI_API_KEY]
  urls: [OPENAI_BASE_URL]
  default_url: https://api.openai.com/v1
  has_batches: true
anthropic:
  keys: [ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN]
  urls: [ANTHROPIC_BASE_URL]
  default_url: https://api.anthropic.com
  speaks: anthropic
  has_batches: true
  may_cut_prompts: false
openrouter:
  keys: [OPENROUTER_API_KEY]
  urls: [OPENROUTER_BASE_URL]
  default_url: https://openrouter.ai/api/v1
  # Its models routes are public, so only this one tests the key.
  look_up: key
ollama:
  keys: [OLLAMA_API_KEY]
  urls: [OLLAMA_BASE_URL, OLLAMA_HOST]
  default_url: 127.0.0.1
  # The SDK insists on a key. A local Ollama ignores it.
  default_key: ollama
azure:
  keys: [AZURE_OPENAI_API_KEY]
  urls: [AZURE_OPENAI_ENDPOINT]
  look_up: list
  may_cut_prompts: false
gemini:
  keys: [GEMINI_API_KEY]
  urls: [GEMINI_BASE_URL]
  default_url: https://generativelanguage.googleapis.com/v1beta/openai
  may_cut_prompts: false
bedrock:
  keys: [AWS_BEARER_TOKEN_BEDROCK]
  urls: [AWS_ENDPOINT_URL_BEDROCK_RUNTIME, ANTHROPIC_BEDROCK_BASE_URL, AWS_BEDROCK_BASE_URL,
         AWS_ENDPOINT_URL]
  default_url: https://bedrock-runtime.{region}.amazonaws.com
  # Without a key, requests are signed with AWS's usual credentials.
  default_key: ""
  look_up: null
  may_cut_prompts: false

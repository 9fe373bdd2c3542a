"""The providers whose key can be checked before a call. litellm finds the credentials of the others."""

KEY_VARIABLES = {
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "openai": ("OPENAI_API_KEY",),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    "mistral": ("MISTRAL_API_KEY",),
    "deepseek": ("DEEPSEEK_API_KEY",),
    "xai": ("XAI_API_KEY",),
    "groq": ("GROQ_API_KEY",),
    "openrouter": ("OPENROUTER_API_KEY", "OR_API_KEY"),
    "cerebras": ("CEREBRAS_API_KEY",),
}

DEFAULT_MODELS = {
    "anthropic": "claude-sonnet-5-5",
    "openai": "gpt-5.4",
    "gemini": "gemini-flash-latest",
    "mistral": "mistral-large-latest",
    "deepseek": "deepseek-v4-pro",
    "xai": "grok-4.7",
    "groq": "openai/gpt-oss-120b",
    "openrouter": "~anthropic/claude-sonnet-latest",
}
"""With no model named, the first provider that has a key is used."""

HOST_IDENTITY = ("bedrock", "sagemaker", "vertex_ai", "oci", "github_copilot", "chatgpt")
"""Providers, by the start of their names, to which litellm signs in as the host whatever key it is given."""

OPENAI_URL = "https://api.openai.com/v1"
OPENAI_URL_VARIABLES = ("OPENAI_BASE_URL", "OPENAI_API_BASE")

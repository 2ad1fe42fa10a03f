"""The frameworks' real model classes, pointed at a server on loopback."""

from langchain_anthropic import ChatAnthropic
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.openai import OpenAIProvider

NAMES = {"openai": "gpt-5.4", "anthropic": "claude-opus-5-5", "gemini": "gemini-3-pro-preview"}


def langchain_model(maker, url, **options):
    chat = {"openai": ChatOpenAI, "anthropic": ChatAnthropic, "gemini": ChatGoogleGenerativeAI}
    if maker == "openai":
        options["use_responses_api"] = False
    return chat[maker](model=NAMES[maker], base_url=url, api_key="none", **options)


def pydantic_model(maker, url, name=None):
    model, provider = {
        "openai": (OpenAIChatModel, OpenAIProvider),
        "anthropic": (AnthropicModel, AnthropicProvider),
        "gemini": (GoogleModel, GoogleProvider),
    }[maker]
    return model(name or NAMES[maker], provider=provider(base_url=url, api_key="none"))

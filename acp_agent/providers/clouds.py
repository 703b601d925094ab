"""The SDKs' clients for each platform. With no key, Bedrock, Vertex and Azure use their own credential chains."""

import os
import sys
from collections.abc import Awaitable, Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import anyio

from acp_agent.loop.model import ModelError
from acp_agent.providers.presets import Provider

_NO_KEY = "none"  # without some key an SDK would look for one in the environment
_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def sdk_client(sdk: Any, provider: Provider, key: str | None, url: str, options: dict[str, Any]) -> Any:
    """It blocks, so call it in a thread."""
    region = provider.location.get("region")
    login: dict[str, Any] = {"api_key": key} if key else {}
    if provider.cloud == "aws" and not key:
        _require("boto3", "boto3")
    match provider.cloud, provider.api:
        case "aws", "anthropic":
            return sdk.AsyncAnthropicBedrockMantle(api_key=key, aws_region=region, base_url=url, **options)
        case "aws", _:
            from openai.providers import bedrock

            return sdk.AsyncOpenAI(provider=bedrock(api_key=key, region=region, base_url=url), **options)
        case "google", _:
            place = {"project_id": provider.location["project"], "region": region}
            return sdk.AsyncAnthropicVertex(access_token=key, base_url=url, **place, **options)
        case "azure", "anthropic":
            login = login or {"azure_ad_token_provider": _entra_tokens("https://ai.azure.com")}
            return sdk.AsyncAnthropicFoundry(base_url=url, **login, **options)
        case "azure", _:
            if not key and not os.environ.get("AZURE_OPENAI_AD_TOKEN"):  # the SDK reads it
                login["azure_ad_token_provider"] = _entra_tokens("https://cognitiveservices.azure.com")
            return sdk.AsyncAzureOpenAI(api_version="v1", base_url=url, **login, **options)
    client_class = sdk.AsyncAnthropic if provider.api == "anthropic" else sdk.AsyncOpenAI
    return client_class(api_key=key or _NO_KEY, base_url=url, **options)


class GoogleSignIn:
    """For Gemini on Vertex, which has no SDK here. google-auth signs in and keeps the token fresh."""

    _login: Any = None

    def headers(self) -> dict[str, str]:
        """The token, and the project that is billed. It blocks."""
        import google.auth
        from google.auth.transport.requests import Request

        self._login = self._login or google.auth.default(scopes=[_GOOGLE_SCOPE])[0]
        if not self._login.valid:
            self._login.refresh(Request())
        headers: dict[str, str] = {}
        self._login.apply(headers)
        return headers


def _entra_tokens(audience: str) -> Callable[[], Awaitable[str]]:
    identity = _require("azure.identity", "azure-identity")
    get_token = identity.get_bearer_token_provider(identity.DefaultAzureCredential(), f"{audience}/.default")
    return lambda: anyio.to_thread.run_sync(get_token, abandon_on_cancel=True)


def _require(module: str, package: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
        install = f"{python} -m pip install" if find_spec("pip") else f"uv pip install --python {python}"
        message = f"Signing in without an API key needs the package {package}. Run `{install} {package}`."
        raise ModelError("other", message) from None

"""Real requests to a provider, to see whether a choice of model, URL and key works."""

from collections.abc import Mapping

import anyio

from acp_agent.loop.hooks import Context, Hooks, Run
from acp_agent.loop.messages import UserMessage
from acp_agent.loop.model import ModelError
from acp_agent.loop.reply import stream_reply
from acp_agent.providers.registry import Providers
from acp_agent.providers.settings import ProviderSettings, RetrySettings

TRIAL_SECONDS = 120  # a local server may have to load the model first


def trial_providers(
    custom: Mapping[str, ProviderSettings], environ: Mapping[str, str], keys: Mapping[str, str], model: str | None
) -> Providers:
    """Without retries, since a person is waiting."""
    return Providers(custom, environ=environ, stored_key=keys.get, model=model, retry=RetrySettings(tries=1))


async def try_model(providers: Providers, model: str) -> ModelError | None:
    try:
        with anyio.move_on_after(TRIAL_SECONDS):
            await stream_reply(Run(Context("Be brief.", [UserMessage.of("Say OK.")]), model, providers.stream, Hooks()))
            return None
        return ModelError("unavailable", f"There was no answer within {TRIAL_SECONDS} s.")
    except ModelError as error:
        return error
    finally:
        await providers.aclose()

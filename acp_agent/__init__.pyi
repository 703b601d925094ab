from acp_agent.api import *  # noqa: F403

__version__: str

"""Starts anyio, defines one pydantic model, and says so."""

import anyio
from pydantic import BaseModel


class Message(BaseModel):
    text: str


async def main():
    print(flush=True)


anyio.run(main)

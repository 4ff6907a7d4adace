"""Web applications that answer with what the cluster replies to their path."""

import os

import ringway

options = {"address": os.environ["NODE"], "key_file": os.environ["KEY_FILE"]}
client = ringway.Client(**options)
client.request("used before the workers are forked")
async_client = ringway.AsyncClient(**options)


def wsgi(request, start_response):
    try:
        body = client.request(request["PATH_INFO"], request["PATH_INFO"], timeout=2).payload
    except ringway.RingwayError as error:
        body = type(error).__name__.encode()
    start_response("200 OK", [])
    return [body]


async def asgi(request, receive, send):
    if request["type"] == "lifespan":
        await receive()
        async with async_client:
            await send({"type": "lifespan.startup.complete"})
            await receive()
        return await send({"type": "lifespan.shutdown.complete"})
    try:
        body = (await async_client.request(request["path"], request["path"], timeout=2)).payload
    except ringway.RingwayError as error:
        body = type(error).__name__.encode()
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": body})

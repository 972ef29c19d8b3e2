"""Services and values."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zerolane as zl
from conftest import LONG, eventually, script

SERVER = """
    kept = []
    with zl.Server(sys.argv[1], zl.Tensor, zl.Tensor) as server:
        for request in server:
            value = request.numpy()[0]
            if value == -1:
                request.fail(ValueError("negative"))
            elif value == -2:
                kept.append(request)
                print("kept", flush=True)
            elif value % 2:
                request.reply(2 * request.numpy())
            elif value >= 0:
                with request.loan(request.shape, request.dtype) as reply:
                    reply.numpy()[:] = 2 * value
            del request
"""


@pytest.fixture
def doubler(url):
    with script(SERVER, url) as server, zl.Client(url, zl.Tensor, zl.Tensor) as client:
        client.wait_for_server(LONG)
        yield server, client
        server.kill()


def test_calls_block_or_run_side_by_side(doubler):
    _, client = doubler
    request = client.loan((1,), "int64")
    request.numpy()[:] = 4
    reply = client.call(request, LONG, frame_id="map")
    assert (reply.numpy()[0], reply.header.frame_id) == (8, "map")

    def double(value):
        return client.call(np.array([value]), LONG).numpy()[0]

    async def double_async(value):
        return (await client.call_async(np.array([value]), LONG)).numpy()[0]

    async def many():
        return await asyncio.gather(*map(double_async, range(10)))

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(double, range(200))) == list(range(0, 400, 2))
    assert asyncio.run(many()) == list(range(0, 20, 2))


def test_failures_are_prompt(doubler):
    server, client = doubler
    for value, cause in [(-1, "negative"), (-4, "dropped the request")]:
        with pytest.raises(zl.ServiceError, match=cause):
            client.call(np.array([value]))
    for _ in range(100):
        client.send(np.array([1]))
    call = client.send(np.array([-2]))
    with pytest.raises(TimeoutError):
        call.result(0.02)
    assert server.stdout.readline() == "kept\n"
    server.kill()
    with pytest.raises(zl.ServiceError, match="ended before"):
        call.result()
    with pytest.raises(zl.ServiceError, match="no server"):
        client.call(np.array([1]))


def test_an_asyncio_server_of_structs(url):
    nav = zl.msg.zerolane_msgs
    types = nav.IsPathValidRequest, nav.IsPathValidResponse

    async def serve(server):
        async for request in server:
            request.reply(nav.IsPathValidResponse(is_valid=not request.decode().path.poses))

    async def main():
        with zl.Server(url, *types) as server, zl.Client(url, *types) as client:
            serving = asyncio.ensure_future(serve(server))
            assert (await client.call_async(nav.IsPathValidRequest(), LONG)).decode().is_valid is True
        await serving

    asyncio.run(main())


def test_a_getter_has_the_latest_value(url):
    speed, seen = zl.msg.std_msgs.Float64, []
    with zl.Getter(url, speed) as early, zl.Setter(url, speed) as setter:
        assert early.get() is None
        for value in range(50):
            setter.set(speed(value))
        late = zl.Getter(url)
        assert early.get().decode().data == late.get().decode().data == 49
        with pytest.raises(TimeoutError):
            late.changed(0.01)
        with late.on_change(lambda value: seen.append(value.decode().data)):
            eventually(lambda: seen == [49])
            setter.set(speed(0.5))
            eventually(lambda: seen == [49, 0.5])
    assert asyncio.run(late.changed_async(LONG)).decode().data == late.get().decode().data == 0.5

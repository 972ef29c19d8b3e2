"""Blocking, threads, asyncio, processes and the interpreter's end."""

import asyncio
import select
import signal
import sys
import threading
import time

import numpy as np
import pytest
import zerolane as zl
from conftest import LONG, eventually, script


def later(action):
    timer = threading.Timer(0.05, action)
    timer.start()
    return timer


def test_waits_raise_timeout_error(url):
    with zl.Subscriber(url, zl.Tensor) as sub, zl.Publisher(f"{url}/other", zl.Tensor) as pub:
        for wait in [sub.recv, sub.wait_for_publishers, pub.wait_for_subscribers]:
            with pytest.raises(TimeoutError, match="after 10ms"):
                wait(timeout=0.01)


def test_blocking_calls_let_other_threads_run(pair):
    pub, sub = pair(options="depth=1&timeout=60s")
    later(lambda: pub.publish([1]))
    assert sub.recv(timeout=LONG).numpy()[0] == 1
    pub.publish([2])
    later(sub.recv)
    pub.publish([3])
    assert sub.recv().numpy()[0] == 3


def test_iteration_ends_when_another_thread_closes(pair):
    pub, sub = pair()
    for value in range(3):
        pub.publish([value])
    later(sub.close)
    assert [msg.numpy()[0] for msg in sub] == [0, 1, 2] and sub.received == 3


def test_threads_share_endpoints(pair):
    pub, sub = pair(options="timeout=60s")
    got = []
    readers = [threading.Thread(target=lambda: got.extend(int(msg.numpy()[0]) for msg in sub)) for _ in range(2)]
    writers = [threading.Thread(target=lambda: [pub.publish([value]) for value in range(500)]) for _ in range(2)]
    for thread in readers + writers:
        thread.start()
    eventually(lambda: len(got) == 1000)
    sub.close()
    for thread in readers + writers:
        thread.join()
    assert sorted(got) == sorted(list(range(500)) * 2)


def test_a_listener_survives_its_callbacks_exceptions(pair, monkeypatch):
    pub, sub = pair()
    got, raised = [], []
    monkeypatch.setattr(sys, "excepthook", lambda kind, *rest: raised.append(kind))
    with sub.listen(lambda msg: got.append(6 // int(msg.numpy()[0]))):
        for value in [1, 0, 2]:
            pub.publish([value])
        eventually(lambda: got == [6, 3])
    assert raised == [ZeroDivisionError]
    eventually(lambda: pub.subscribers == 0)


def test_asyncio(pair):
    pub, sub = pair()

    async def main():
        with pytest.raises(TimeoutError):
            await sub.recv_async(timeout=0.01)
        cancelled, *waiting = [asyncio.ensure_future(sub.recv_async()) for _ in range(3)]
        await asyncio.sleep(0.01)
        cancelled.cancel()
        later(lambda: [pub.publish([value]) for value in range(4)])
        first = sorted(msg.numpy()[0] for msg in await asyncio.gather(*waiting))
        eventually(lambda: pub.published == 4)
        later(sub.close)
        return first + [msg.numpy()[0] async for msg in sub]

    assert asyncio.run(asyncio.wait_for(main(), LONG)) == [0, 1, 2, 3]


def test_select(pair):
    pub, sub = pair()
    sub.fileno()
    assert sub.try_recv() is None
    later(lambda: pub.publish([1]))
    eventually(lambda: select.select([sub], [], [], LONG)[0] and sub.try_recv())


@pytest.mark.parametrize(
    "call",
    [
        "zl.Subscriber('quiet').recv()",
        "list(zl.Subscriber('quiet'))",
        "pub.wait_for_subscribers(2)",
        "[pub.publish([1]) for _ in range(3)]",
        "[pub.loan(1 << 18) for _ in range(3)]",
    ],
)
def test_ctrl_c_ends_a_wait(call):
    process = script(
        f"""
        url = 'topic?depth=1&timeout=1h&pool=1MiB'
        pub, sub = zl.Publisher(url, zl.Tensor), zl.Subscriber(url)
        try:
            print(flush=True)
            {call}
        except KeyboardInterrupt:
            print('interrupted')
        """,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    process.stdout.readline()
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=LONG) == ("interrupted\n", "")


def test_the_interpreter_exits_quietly_with_everything_in_use():
    for _ in range(5):
        process = script(
            """
            import threading, time
            pub = zl.Publisher('topic?qos=sensor', zl.Tensor)
            subs = [zl.Subscriber('topic') for _ in range(3)]
            pub.publish(np.ones(1 << 20))
            msg, loan = subs[0].recv(), pub.loan(1 << 20)
            cycle = [msg, msg.numpy(), msg.__dlpack__(), memoryview(msg), loan, loan.numpy(), loan.__dlpack__()]
            cycle.append(cycle)
            subs[1].listen(lambda msg: time.sleep(0.01))
            threading.Thread(target=lambda: [None for _ in subs[2]], daemon=True).start()
            threading.Thread(target=zl.Subscriber('quiet').recv, daemon=True).start()
            time.sleep(0.09)
            pub.publish(np.ones(1 << 20))
            """
        )
        assert (process.communicate(timeout=LONG), process.returncode) == (("", ""), 0)


def double(url):
    with zl.Subscriber(f"{url}/in", zl.Tensor) as sub, zl.Publisher(f"{url}/out", zl.Tensor) as pub:
        pub.publish(sub.recv(timeout=LONG).numpy() * 2)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(url, spawn, method):
    pub, sub = zl.Publisher(f"{url}/in", zl.Tensor), zl.Subscriber(f"{url}/out", zl.Tensor)
    spawn(double, url, method=method)
    pub.wait_for_subscribers(1, timeout=LONG)
    pub.publish(np.arange(3))
    assert sub.recv(timeout=LONG).numpy().tolist() == [0, 2, 4]


def test_a_forked_child_leaves_its_parents_objects_alone(pair, spawn):
    pub, sub = pair()
    pub.publish([5])
    msg, loan = sub.recv(), pub.loan(1)
    array = msg.numpy()

    def child():
        assert array[0] == 5
        for use in [sub.recv, msg.numpy, loan.publish, lambda: pub.loan(1)]:
            with pytest.raises(zl.Error, match="parent process"):
                use()
        for end in [msg.release, loan.discard, sub.close, pub.close]:
            end()

    spawn(child, method="fork").join()
    assert (pub.held, pub.subscribers) == (2, 1)
    loan.publish()
    assert sub.recv(timeout=1.0).header.seq == 1


def test_a_reader_that_ignores_the_flag_faults_and_its_slot_comes_back(pair, url):
    pub, sub = pair()
    vandal = script(
        "import ctypes; ctypes.memset((a := zl.Subscriber(sys.argv[1]).recv().numpy()).ctypes.data, 0, 1)", url
    )
    pub.wait_for_subscribers(2, timeout=LONG)
    pub.publish([255])
    vandal.communicate(timeout=LONG)
    assert vandal.returncode == -signal.SIGSEGV and sub.recv().numpy()[0] == 255
    eventually(lambda: pub.held == 0)


def test_topics_are_matched_by_capture_time(url):
    with zl.Matcher([url + "/left", url + "/right"], 0.002) as rig:
        left, right = zl.Publisher(url + "/left", zl.RawData), zl.Publisher(url + "/right", zl.Tensor)
        for ms in (10, 20, 30):
            left.publish(bytes([ms]), time_meas=ms * 1_000_000)
        right.publish(np.ones(2), time_meas=21_000_000)
        a, b = next(iter(rig))
        assert (bytes(a), b.shape, rig.unmatched, rig.copies) == (b"\x14", (2,), 1, 0)
        with pytest.raises(TimeoutError):
            rig.recv(0.01)
    assert list(rig) == []

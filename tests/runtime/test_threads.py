import threading

from mle_jax.runtime import in_parallel


def test_a_task_that_holds_a_lock_does_not_wait_for_workers_that_need_it():
    # Before Python 3.12, all instances of a class share the lock of a cached property.
    lock = threading.Lock()

    def task():
        assert lock.acquire(timeout=20)
        try:
            return in_parallel([threading.get_ident] * 3) == [threading.get_ident()] * 3
        finally:
            lock.release()

    assert all(in_parallel([task] * 8))

"""The cancel step, for drivers that follow Python's DB-API."""

import threading


def nap_and_cancel(nap, await_nap, cancel, cancelled):
    """Call nap(), cancel it once it sleeps, and expect the error."""

    def interrupt():
        await_nap()
        cancel()

    canceller = threading.Thread(target=interrupt, daemon=True)
    canceller.start()
    try:
        nap()
    except cancelled as error:
        assert "canceling statement" in str(error), error
    else:
        raise AssertionError("the query was not cancelled")
    canceller.join()

from prefect import flow

from audition.tasks.parking import choose_services, stop_parked, wake, waking


@flow(persist_result=False)
def parking() -> None:
    """Park the services whose turn is over, and wake those whose turn has come.

    The supervisor starts it when there is something to do. On Kubernetes, the gateway does.
    """
    for name in choose_services():
        stop_parked(name)
    # One that cannot be woken holds up no other.
    for state in [wake(name, return_state=True) for name in waking()]:
        state.result()

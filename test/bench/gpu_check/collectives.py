"""NCCL's collectives beside their predictions, among the most of 8, 4 or 2 GPUs that there are."""

from .session import Session, Verdict, cell, print_row


def graph(op: str, devices: int, elements: int) -> str:
    elements //= devices if op == "all_gather" else 1
    line = f"%y = {op} %x {{devices = {2 if op == 'send' else devices}}}"
    return f"graph @g(%x: f16[{elements}]) {{\n{line}\nret %y\n}}"


def check(session: Session) -> Verdict:
    verdict = Verdict()
    devices = next((n for n in (8, 4, 2) if session.try_gpu(n - 1).returncode == 0), None)
    if not devices:
        print("\nThere is one GPU: collectives skipped")
        return verdict
    print(f"\nCollectives among {devices} GPUs")
    print_row("", "MiB", "us", "predicted")
    for op in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send"):
        for mebibytes in (1, 256):
            text = graph(op, devices, mebibytes << 19)
            report, predicted = session.measure(text), session.predict(text)
            if not report or not report["total"]["measured_ops"]:
                verdict.failures.append(f"{op} of {mebibytes} MiB could not be measured")
                continue
            times = [found["total"]["comm_us"] if found else None for found in (report, predicted)]
            print_row(op, cell(mebibytes), *(cell(time, 1) for time in times))
    return verdict

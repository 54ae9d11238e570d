"""Three replicas train under torchft. One is killed, starts again, and is healed by another.

usage: python replicas.py

This file also plays the cluster, on one machine: it runs torchft's lighthouse, and restarts the
replica. All that concerns meshcomms is the two lines that name it in `train`.
"""

import multiprocessing
import os
import signal
import sys
from datetime import timedelta
from typing import Any

import torch
import torchft
from meshcomms.torch.ft import MeshcommsTransport, ProcessGroupMeshcomms
from regression import LEARNING_RATE, STEPS, make_batch, make_model
from torch._C._distributed_c10d import TCPStore
from torchft.coordination import LighthouseServer

REPLICAS = 3
VICTIM, FATAL_STEP = 2, 5
TIMEOUT = timedelta(seconds=60)


def train(replica: int, lighthouse: str, is_doomed: bool, messages: Any) -> None:
    torch.set_num_threads(1)
    model = make_model()
    sgd = torch.optim.SGD(model.parameters(), lr=LEARNING_RATE, momentum=0.5)
    progress = {"full_steps": 0}  # in which every replica took part

    def state_dict() -> dict[str, Any]:
        return {"model": model.state_dict(), "sgd": sgd.state_dict(), "progress": progress}

    def load_state_dict(state: dict[str, Any]) -> None:
        model.load_state_dict(state["model"])
        sgd.load_state_dict(state["sgd"])
        progress.update(state["progress"])
        if manager.current_step() > 0:
            print(f"replica {replica} is healed at step {manager.current_step()}", flush=True)

    store = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    group = ProcessGroupMeshcomms(TIMEOUT)
    manager = torchft.Manager(
        pg=group,
        checkpoint_transport=MeshcommsTransport(group),
        state_dict=state_dict,
        load_state_dict=load_state_dict,
        min_replica_size=REPLICAS - 1,
        replica_id=f"replica_{replica}",
        rank=0,
        world_size=1,
        store_addr="127.0.0.1",
        store_port=store.port,
        hostname="127.0.0.1",
        lighthouse_addr=lighthouse,
    )

    while progress["full_steps"] < STEPS:
        step = manager.current_step()
        inputs, targets = (part.chunk(REPLICAS)[replica] for part in make_batch(step))
        manager.start_quorum()  # of the replicas that are alive
        sgd.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        if is_doomed and progress["full_steps"] == FATAL_STEP:
            manager.wait_quorum()
            print(f"replica {replica} is killed in step {step}", flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        loss.backward()
        for work in [manager.allreduce(parameter.grad) for parameter in model.parameters()]:
            work.wait()
        if manager.should_commit():  # unless a replica failed in this step
            sgd.step()
            if manager.num_participants() == REPLICAS:
                progress["full_steps"] += 1
            elif replica == 0 and progress["full_steps"] >= FATAL_STEP:
                messages.send("going on")

    messages.send(torch.nn.utils.parameters_to_vector(model.parameters()).tolist())
    messages.recv()  # its store and its manager may still be needed
    manager.shutdown()
    group.shutdown()


def main() -> None:
    context = multiprocessing.get_context("forkserver")
    server = LighthouseServer(
        "127.0.0.1:0", min_replicas=REPLICAS - 1, join_timeout_ms=60_000, heartbeat_timeout_ms=3000
    )
    lighthouse = f"http://127.0.0.1:{server.address().rpartition(':')[2]}"
    processes, pipes = {}, {}

    def start(replica: int, is_doomed: bool = False) -> None:
        pipes[replica], theirs = context.Pipe()
        arguments = (replica, lighthouse, is_doomed, theirs)
        processes[replica] = context.Process(target=train, args=arguments, daemon=True)
        processes[replica].start()

    def weights_of(replica: int) -> Any:
        while (message := pipes[replica].recv()) == "going on":
            pass
        return message

    for replica in range(REPLICAS):
        start(replica, is_doomed=replica == VICTIM)
    processes[VICTIM].join()
    pipes[0].recv()
    print(f"training goes on with {REPLICAS - 1} replicas", flush=True)
    start(VICTIM)

    weights = [weights_of(replica) for replica in range(REPLICAS)]
    for replica in range(REPLICAS):
        pipes[replica].send("end")
        processes[replica].join()
    server.shutdown()
    if any(each != weights[0] for each in weights):
        sys.exit("the replicas' weights differ")
    print(f"{REPLICAS} replicas have equal weights")


if __name__ == "__main__":
    main()

"""Users' scripts on a real GPU, with the ways of training that only a GPU has."""

import pytest

from scripts import timed, torch_script
from timetrial.study.recipe import CHANGES

pytestmark = pytest.mark.gpu

GPU = {"device": "cuda"}
LOADER = """
net.cuda()
loader = DataLoader(TensorDataset(torch.ones(9999, 4)), 8, pin_memory=True, num_workers=2)
"""
HALF_IDLE = """
net.cuda()
optimizer, x, square = sgd(), torch.ones(8, 4).cuda(), torch.randn(8192, 8192).cuda()
while True:
    start = time.perf_counter()
    square @ square
    torch.cuda.synchronize()
    time.sleep(time.perf_counter() - start)
    backward(x); optimizer.step()
"""
SMALL_CNN = """
from torch import nn
torch.manual_seed(0)
class Net(nn.Sequential):
    def forward(self, x): return self[1](self[0](x).relu().flatten(1))
model = Net(nn.Conv2d(3, 16, 3), nn.Linear(16 * 36, 2)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for x, y in DataLoader(TensorDataset(torch.randn(999, 3, 8, 8), torch.randint(2, [999])), 8):
    nn.functional.cross_entropy(model(x.cuda()), y.cuda()).backward()
    optimizer.step(); optimizer.zero_grad()
"""
SCRIPTS = {
    "scaler": """
optimizer, scaler = sgd(fused=True), torch.GradScaler()
for (x,) in loader:
    with torch.autocast("cuda"):
        loss = net(x.cuda(non_blocking=True)).float().mean()
    scaler.scale(loss).backward()
    scaler.step(optimizer); scaler.update(); optimizer.zero_grad()
""",
    "compiled-graphs": """
optimizer, model = sgd(), torch.compile(net, mode="reduce-overhead")
for (x,) in loader:
    backward(x.cuda(), model); optimizer.step(); optimizer.zero_grad()
""",
    "own-graph": """
optimizer, static = torch.optim.Adam(net.parameters(), capturable=True), torch.ones(8, 4).cuda()
with torch.cuda.stream(torch.cuda.Stream()):
    backward(static); optimizer.step(); optimizer.zero_grad()
torch.cuda.synchronize()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    backward(static); optimizer.step()
for (x,) in loader:
    static.copy_(x); graph.replay()
""",
    "nccl": """
store = torch.distributed.HashStore()
torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
optimizer, model = sgd(), torch.nn.parallel.DistributedDataParallel(net)
for (x,) in loader:
    backward(x.cuda(), model); optimizer.step()
""",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_gpu_script_is_counted(name):
    torch_script(LOADER + SCRIPTS[name])
    record = timed(target=GPU, steps=50, warmup_steps=10)
    assert (record.effective.steps, record.samples, record.script.uncertainty) == (50, 400, None)
    assert (record.effective.device, len(record.hardware.gpus)) == ("cuda", 1)


def test_a_gpu_script_is_profiled():
    torch_script(LOADER + SCRIPTS["scaler"])
    profile = timed(target=GPU, steps=50, spec={"purpose": {"explain": True}}).profile
    assert 0 < profile.device_seconds < profile.seconds


def test_a_scripts_busy_share_is_that_of_its_kernels():
    torch_script(HALF_IDLE)
    usage = timed(target=GPU, steps=80, warmup_steps=5).usage
    assert (usage.busy_by_kernels, usage.busy_by_nvml) == pytest.approx((0.5, 0.5), abs=0.1)


@pytest.mark.parametrize("changes", [*CHANGES, ",".join(CHANGES)])
def test_each_change_takes_effect_on_a_gpu_and_keeps_the_losses(changes):
    torch_script(SMALL_CNN)
    original = timed(target=GPU, steps=20)
    changed = timed(target=GPU, steps=20, recipe={"changes": changes})
    assert changed.effective.changes == dict.fromkeys(changes.split(","), "made")
    assert changed.losses.first == pytest.approx(original.losses.first, rel=0.02)
    assert (changed.samples, changed.effective.compiled_on_the_clock) == (original.samples, 0)

"""These run only where there is a CUDA GPU."""

import pytest
import torch
from conftest import create_small_strategy

import idsprites_nb as ids

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("fields", [{}, {"colors": ["gold", "white"]}, {"clutter": 4, "occlusion": 0.3, "noise": 0.1}])
def test_images_on_the_gpu_equal_the_cpus(fields):
    benchmark = ids.Benchmark.preset("collas", **fields)
    sample_ids = benchmark[0].test[:37]
    images = benchmark.batch(sample_ids, "cuda").images
    torch.testing.assert_close(images.cpu(), benchmark.batch(sample_ids).images, atol=1.5 / 255, rtol=0)
    assert images.is_contiguous()


@pytest.mark.parametrize("name", ["naive", "si", "lwf", "agem", "derpp"])
def test_cuda_graphs_give_the_eager_results(name):
    settings = {"backbone": ids.toys.mlp, "precision": "float32", "optimizer": "sgd"}
    eager, compiled = (
        ids.Run(ids.toys.benchmark(), create_small_strategy(name), compile=flag, **settings).fit(progress=False)
        for flag in (False, True)
    )
    assert list(compiled.metrics.loss) == pytest.approx(list(eager.metrics.loss), rel=0.02)


def test_a_gpu_run_resumes_on_a_cpu_and_back(name, tmp_path):
    assert ids.Run(ids.toys.benchmark(), create_small_strategy(name), folder=tmp_path).step().device.type == "cuda"
    ids.Run.load(tmp_path, device="cpu").step()
    assert ids.Run.load(tmp_path).step().metrics.accuracy.notna().all()


@pytest.mark.parametrize("name", ["naive", "replay", "si", "lwf", "derpp", "disentangled", "iterative"])
def test_a_step_does_not_wait_for_the_gpu(name):
    run = ids.Run(ids.Benchmark.preset("quick", epochs=1), name).step()

    def forbid_synchronization(progress):
        torch.cuda.set_sync_debug_mode(
            "error" if progress.phase == "training" and 5 <= progress.done < 40 else "default"
        )

    run.watchers.append(forbid_synchronization)
    try:
        assert run.step().done == 2
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_mixed_precision_keeps_poses_accurate():
    run = ids.Run(ids.Benchmark.preset("quick", tasks=3), "disentangled").fit(progress=False)
    strategy = run.strategy_copy()
    images = run.benchmark.batch(run.test_set()).images.cuda()
    mixed = strategy.estimate_poses(images)
    strategy.model.use_bfloat16 = False
    assert (mixed - strategy.estimate_poses(images)).abs().mean() < 0.01 and run.metrics.accuracy.iloc[-1] > 0.65

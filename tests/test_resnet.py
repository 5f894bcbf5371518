import pytest
import torch
import torchvision

from idsprites_nb.core.runtime import apply_linear
from idsprites_nb.networks.resnet import Conv, ResNet18


def create_networks(size):
    torch.manual_seed(0)
    reference = torchvision.models.resnet18()
    reference.fc = torch.nn.Identity()
    return ResNet18(size).load_torchvision(reference.state_dict()), reference


def get_gradients(network):
    convs = {f"{name}.weight": conv for name, conv in network.named_modules() if isinstance(conv, Conv)}
    for conv in convs.values():
        conv.inactive_taps.zero_()
    return {n: convs[n].get_kernel(w.grad) if n in convs else w.grad for n, w in network.named_parameters()}


@pytest.mark.parametrize("size", [(2, 2), (8, 8), (28, 28), (32, 32), (33, 20), (64, 64), (100, 100)])
def test_outputs_gradients_and_statistics_equal_torchvisions(size):
    network, reference = (net.double() for net in create_networks(size))
    images = torch.rand(4, 3, *size, dtype=torch.double)
    mix = torch.randn(4, 512, dtype=torch.double)
    outputs = [net(images) for net in (network, reference)]
    torch.testing.assert_close(*outputs)
    for output in outputs:
        (output * mix).sum().backward()
    torch.testing.assert_close(network.to_torchvision(), reference.state_dict())
    expected = {name: weight.grad for name, weight in reference.named_parameters()}
    torch.testing.assert_close(get_gradients(network), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("batch", "channels"), [(8, 1), (8, 3), (48, 3)])
def test_every_float32_route_gives_the_same_gradients(batch, channels):
    network, reference = (net.eval() for net in create_networks(32))
    images = torch.rand(batch, channels, 32, 32).repeat(1, 3 // channels, 1, 1)
    for net in (network, reference):
        net(images).square().sum().backward()
    result = get_gradients(network)
    for name, weight in reference.named_parameters():
        assert (result[name] - weight.grad).norm() < 2e-3 * weight.grad.norm()


def test_linear_has_second_derivatives():
    x = torch.randn(5, 7, requires_grad=True)
    weight = torch.randn(3, 7, requires_grad=True)
    result = []
    for product in (apply_linear, torch.nn.functional.linear):
        (first,) = torch.autograd.grad(product(x, weight).sin().sum(), x, create_graph=True)
        result.append(torch.autograd.grad(first.square().sum(), weight))
    torch.testing.assert_close(*result, rtol=1e-3, atol=1e-3)


def test_initialization_is_torchvisions_and_leaves_the_global_generator_alone():
    _, reference = create_networks(32)
    before = torch.get_rng_state()
    fresh = ResNet18(32, seed=1).to_torchvision()
    assert torch.equal(before, torch.get_rng_state())
    for name, weight in reference.named_parameters():
        assert fresh[name].std().item() == pytest.approx(weight.std().item(), rel=0.05)
        assert fresh[name].mean().item() == pytest.approx(weight.mean().item(), abs=0.01)
    reference.load_state_dict(fresh)

import pytest
import timm
import torch
import torch.nn.functional as F

from occstream.model.convolutions import Conv3x3, frozen_copy, use_winograd
from occstream.ops.winograd import winograd


@pytest.mark.parametrize(("shape", "dilation"), [((2, 5, 9, 14), 1), ((1, 32, 8, 4), 1), ((3, 8, 11, 6), 2)])
def test_winograd_matches_conv2d_in_values_and_gradients(shape, dilation):
    torch.manual_seed(0)
    given = [torch.randn(size, requires_grad=True) for size in (shape, (7, shape[1], 3, 3), (7,))]
    ours, twin = winograd(*given, dilation, None), F.conv2d(*given, padding=dilation, dilation=dilation)
    upstream = torch.randn_like(twin)
    found, wanted = ([each, *torch.autograd.grad(each, given, upstream)] for each in (ours, twin))
    torch.testing.assert_close(found, wanted, atol=5e-4, rtol=1e-4)
    torch.library.opcheck(winograd, (*given, dilation, None), test_utils=["test_schema", "test_faketensor"])


@pytest.mark.parametrize("name", ["resnet18", "resnet26d", "ese_vovnet19b_slim"])
def test_a_frozen_copy_computes_the_same_and_leaves_the_original(name):
    torch.manual_seed(0)
    network, images = timm.create_model(name, features_only=True, out_indices=[1]).eval(), torch.randn(2, 3, 64, 80)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for values in (layer.weight.data, layer.bias.data, layer.running_mean, layer.running_var):
                values.uniform_(0.5, 1)
    wanted, weights = network(images), {key: values.clone() for key, values in network.state_dict().items()}
    use_winograd(network)
    frozen = frozen_copy(network, torch.device("cpu"), bfloat16=False)
    assert any(isinstance(layer, Conv3x3) and layer.transformed is not None for layer in frozen.modules())
    torch.testing.assert_close(frozen(images), wanted, atol=1e-4 * wanted[0].max().item(), rtol=0)
    torch.testing.assert_close(network.state_dict(), weights, atol=0, rtol=0)

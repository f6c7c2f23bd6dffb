import pytest

from moorage.wire.gpu_names import nominal_memory, nvidia_name


@pytest.mark.parametrize(
    ("driver_name", "mebibytes", "name", "memory"),
    [
        ("NVIDIA A100-SXM4-80GB", 81920, "A100", 80),
        ("NVIDIA H100 80GB HBM3", 81559, "H100", 80),
        ("NVIDIA H200", 143771, "H200", 141),
        ("NVIDIA A10G", 23028, "A10G", 24),
        ("NVIDIA L4", 23034, "L4", 24),
        ("NVIDIA H100 NVL", 95830, "H100NVL", 94),
        ("NVIDIA B200", 183359, "B200", 180),
        ("Tesla V100-SXM2-16GB", 16384, "V100", 16),
        ("NVIDIA L40S", 46068, "L40S", 48),
        ("Tesla T4", 15360, "T4", 16),
        ("NVIDIA GeForce RTX 4090", 24564, "RTX4090", 24),
        ("NVIDIA GeForce RTX 2080 Ti", 11264, "RTX2080Ti", 11),
        ("NVIDIA RTX A6000", 49140, "A6000", 48),
        ("NVIDIA RTX 6000 Ada Generation", 49140, "RTX6000Ada", 48),
    ],
)
def test_nvidia_gpus_get_the_names_and_sizes_that_users_write(driver_name, mebibytes, name, memory):
    assert (nvidia_name(driver_name), nominal_memory(mebibytes / 1024)) == (name, memory)

"""Every cause: what it means, and what a person does about it. Each has a page in docs/causes."""

from __future__ import annotations

from typing import NamedTuple


class Cause(NamedTuple):
    summary: str
    scope: str | None  # "host" where the fix reaches beyond the one server
    steps: tuple[tuple[str, str], ...] = ()  # (the vendor that it is for, or "" for any; the step)
    roles: tuple[tuple[str, str], ...] = ()  # (vendor, the set-up role that does the same)


_DRIVER_ROLES = (("nvidia", "nvidia"), ("amd", "rocm"))

CAUSES = {
    "no_gpu": Cause("the machine has no GPU", None),
    "gpu_not_requested": Cause("the container was created without a GPU", "server"),
    "toolkit_missing": Cause(
        "Docker cannot pass NVIDIA cards without the NVIDIA Container Toolkit",
        "host",
        (
            ("", "Install nvidia-container-toolkit from NVIDIA's repository."),
            ("", "Run: nvidia-ctk runtime configure --runtime=docker && systemctl restart docker"),
        ),
        (("nvidia", "docker"),),
    ),
    "driver_missing": Cause(
        "the card's driver is not loaded",
        "host",
        (
            ("nvidia", "Install the NVIDIA driver for the running kernel (signed, under Secure Boot), and reboot."),
            ("amd", "Install the amdgpu driver and its firmware for the running kernel, and reboot."),
        ),
        _DRIVER_ROLES,
    ),
    "driver_too_old": Cause(
        "the driver is older than this Ollama needs",
        "host",
        (
            ("nvidia", "Install an NVIDIA driver of branch 570 or 580, which serve every supported card, and reboot."),
            ("amd", "Install a current AMD driver, and reboot."),
            ("nvidia", "Setup replaces a driver that works only when nvidia_branch names another."),
            ("amd", "Setup replaces a driver that works only with rocm_driver: dkms."),
        ),
        _DRIVER_ROLES,
    ),
    "driver_mismatch": Cause(
        "the loaded NVIDIA driver and its libraries are of different versions",
        "host",
        (("", "Reboot. If that does not help, remove the other version's packages and install the driver again."),),
        (("nvidia", "nvidia"),),
    ),
    "uvm_unavailable": Cause(
        "CUDA cannot start because nvidia_uvm is missing or stuck, as happens after a suspend",
        "host",
        (("", "If the module is in use and will not unload, reboot."),),
    ),
    "access_revoked": Cause(
        "the container has lost its access to the GPU, as happens when systemd reloads",
        "server",
        (("nvidia", "To keep it from recurring, pass the cards by CDI or list the /dev/nvidia* nodes as devices."),),
    ),
    "gpu_lost": Cause(
        "the card has stopped answering its driver",
        "host",
        (("", "Look for Xid errors in dmesg, and reboot. If it recurs, check the card's power, cooling and seating."),),
    ),
    "gpu_too_old": Cause(
        "the card is older than Ollama's CUDA builds support",
        "host",
        (("", "Use a card of compute capability 5.0 or more, or build Ollama from source for this one."),),
    ),
    "fabric_manager_missing": Cause(
        "CUDA is waiting for the Fabric Manager that NVSwitch machines need",
        "host",
        (
            ("", "Install nvidia-fabricmanager of exactly the driver's version."),
            ("", "Run: systemctl enable --now nvidia-fabricmanager; then restart Ollama."),
        ),
        (("nvidia", "nvidia"),),
    ),
    "hidden_by_env": Cause("one of the server's variables hides the GPU", "server"),
    "backend_libs_missing": Cause(
        "its GPU libraries are missing or do not load",
        "server",
        (
            ("", "Remove lib/ollama and install Ollama again, whole, or add your distribution's GPU package for it."),
            ("amd", "Unpack the ROCm archive of the same release too (ollama-linux-amd64-rocm)."),
        ),
    ),
    "vram_short": Cause(
        "the model and its context need more GPU memory than is free",
        "server",
        (
            ("", "Lower the context length or OLLAMA_NUM_PARALLEL, or use a smaller model or quantization."),
            ("", "Stop other models and programs that hold GPU memory."),
        ),
    ),
    "layers_limited": Cause(
        "the model or the request sets num_gpu below the number of layers",
        "server",
        (("", "Remove num_gpu from the Modelfile and from the client's options."),),
    ),
    "wrong_image": Cause("the image has no libraries for this vendor's cards", "server"),
    "devices_not_passed": Cause("the GPU's device nodes do not reach the server", "server"),
    "device_permissions": Cause(
        "the server may not open the GPU's device nodes",
        "server",
        (
            ("amd", "The groups that count are those in: ls -ln /dev/kfd /dev/dri"),
            ("nvidia", "Give the server's user the group in: ls -ln /dev/nvidia*"),
        ),
    ),
    "selinux_denied": Cause(
        "SELinux keeps containers from the GPU's device nodes",
        "host",
        (("", "Run: setsebool -P container_use_devices 1; then restart the container."),),
    ),
    "gfx_needs_override": Cause("ROCm has no code for this card, but can run that of a close relative", "server"),
    "gfx_unsupported": Cause(
        "this Ollama's ROCm cannot run this card, with any override",
        "server",
        (("", "Vulkan is the way out; outside a container it needs Mesa's driver (mesa-vulkan-drivers)."),),
    ),
    "wrong_override": Cause("HSA_OVERRIDE_GFX_VERSION is wrong for this card", "server"),
    "igpu_skipped": Cause("it passes over the integrated GPU", "server"),
    "vulkan_disabled": Cause(
        "the card needs the Vulkan backend, which is off",
        "server",
        (("", "Outside a container Vulkan needs Mesa's driver (mesa-vulkan-drivers)."),),
    ),
    "discovery_timeout": Cause(
        "its search for GPUs timed out",
        "server",
        (
            ("amd", "If it recurs, update the amdgpu driver and reboot: ROCm 7 hangs on the driver of ROCm 6."),
            ("nvidia", "If it recurs, keep the driver awake: systemctl enable --now nvidia-persistenced"),
            ("", "On a slow disk or a busy boot, start Ollama later."),
        ),
    ),
    "cpu_lacks_avx": Cause(
        "this release uses no GPU on a processor without AVX",
        "host",
        (("", "Upgrade Ollama to 0.5.8 or later. In a virtual machine, set the CPU type to host."),),
    ),
    "unexplained": Cause("the evidence does not show why", None),
}

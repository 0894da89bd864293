# An RX 7900, which is too new for the guest's kernel.
test -e /run/lab-cards/sys/module/amdgpu/version
test -e "/usr/src/linux-headers-$(uname -r)"
test "$(stat -c '%G %a' /dev/kfd)" = 'render 660'
id -nG ops | grep -w render | grep -w video

# AMD's package, though the distribution has one of that name with a higher version.
/opt/rocm/bin/rocminfo | grep gfx1100

# An AMD card, on a node where the user has an Ollama and a unit of their own.
/opt/gpufleet/ollama/0.13.5/bin/ollama --version | grep 0.13.5
test -f /opt/gpufleet/ollama/0.13.5/lib/ollama/rocm/libggml-hip.so
test "$(stat -c '%U %a' /opt/gpufleet/ollama/0.13.5)" = 'root 755'
test ! -e /opt/gpufleet/ollama/.unpacking
ollama --version | grep 'my own'
test "$(cat /etc/systemd/system/ollama.service)" = '# mine'

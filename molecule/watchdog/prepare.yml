---
# Raw commands, since a module takes ten seconds in an emulated guest.
- name: Run a stand-in for Ollama whose card is hidden
  hosts: all
  gather_facts: false
  tasks:
    - name: Start it as a unit
      ansible.builtin.raw: |
        set -e
        mkdir -p /srv/watched
        [ -e /dev/kfd ] || mknod /dev/kfd c 506 0
        echo {{ lookup('file', '../../tests/lab/ollama_stand_in.sh') | b64encode }} | base64 -d >/srv/watched/ollama
        chmod 755 /srv/watched/ollama
        printf '[Service]\nExecStart=/srv/watched/ollama serve\nEnvironment=ROCR_VISIBLE_DEVICES=7\n' \
          >/etc/systemd/system/watched.service
        systemctl start watched
      changed_when: true

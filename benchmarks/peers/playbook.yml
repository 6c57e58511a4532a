# The runbook for Ansible. Costly checks are stamped, as gpubox stamps them.
- hosts: all
  vars:
    models: /home/ocadmin/ninfer_models
    cutlass: "{{ models }}/cutlass-extract/cutlass-4.4.2"
    model: "{{ models }}/qwen3_8_27b_nvfp4.ninfer"
    clone: /home/ocadmin/NInfer-V100-Duo
    build: "{{ clone }}/build-v100-duo"
  tasks:
    - name: The GPUs answer
      ansible.builtin.command: nvidia-smi -L
      changed_when: false

    - name: What is there
      ansible.builtin.stat: {path: "{{ item }}", get_checksum: false, get_mime: false, get_attributes: false}
      loop: [/usr/share/keyrings/cuda-archive-keyring.gpg, "{{ model }}"]
      register: there

    - name: NVIDIA's keyring
      become: true
      ansible.builtin.apt: {deb: "{{ keyring_url }}"}
      when: not there.results[0].stat.exists

    - name: Tools, CUDA and libraries
      become: true
      ansible.builtin.apt:
        name: "{{ packages }}"
        update_cache: "{{ not there.results[0].stat.exists }}"

    - name: The libraries are new enough
      ansible.builtin.command: pkg-config --exists "{{ minimums }}"
      changed_when: false

    - name: CUTLASS
      ansible.builtin.shell:
        cmd: mkdir -p {{ cutlass | dirname }} && curl -fsSL {{ cutlass_url }} | tar -xz -C {{ cutlass | dirname }}
        creates: "{{ cutlass }}/CMakeLists.txt"

    - name: The model, hashed only when it is fetched
      ansible.builtin.get_url: {url: "{{ model_url }}", dest: "{{ model }}", checksum: "sha256:{{ model_sha256 }}"}
      when: there.results[1].stat.size | default(0) != model_size

    - name: The source
      ansible.builtin.git: {repo: "{{ source_url }}", dest: "{{ clone }}", depth: 1, update: false}

    - name: Configure
      ansible.builtin.command:
        cmd: cmake -S {{ clone }} -B {{ build }} -G Ninja {{ cmake_flags }}
        creates: "{{ build }}/build.ninja"

    - name: Build
      ansible.builtin.command: ninja -C {{ build }} ninfer ninfer-serve
      register: ninja
      changed_when: "'no work to do' not in ninja.stdout"
      notify: Restart

    - name: The unit
      become: true
      ansible.builtin.template: {src: "{{ unit }}", dest: /etc/systemd/system/ninfer.service}
      notify: Restart

    - name: The service
      become: true
      ansible.builtin.systemd_service: {name: ninfer, enabled: true, state: started}

    - ansible.builtin.meta: flush_handlers

    - name: The server is up
      ansible.builtin.uri: {url: "http://127.0.0.1:8080/health", return_content: true}
      register: listing
      until: "'ok' in listing.content | default('')"
      retries: 100

  handlers:
    - name: Restart
      become: true
      ansible.builtin.systemd_service: {name: ninfer, state: restarted, daemon_reload: true}

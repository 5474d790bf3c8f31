# `make dist` builds all of this into dist/, and publishes nothing.
version: 2
project_name: sbx

before:
  hooks:
    - make dist-extras

builds:
  - &program
    id: sbx
    main: ./cmd/sbx
    binary: sbx
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.release={{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
  - <<: *program
    id: kubernetes
    dir: plugins/kubernetes
    main: .
    binary: sbx-plugin-kubernetes
    ldflags: ["-s -w -X main.version={{ .Version }}"]

archives:
  - formats: [tar.gz]
    wrap_in_directory: true
    builds_info: &owner { owner: root, group: root }
    files:
      - { src: .cache/dist/sbx-guest-linux-*, strip_parent: true, info: *owner }
      - { src: .cache/dist/completions/*, dst: completions, strip_parent: true, info: *owner }
      - { src: LICENSE, info: *owner }
      - { src: README.md, info: *owner }
      - { src: docs, info: *owner }
      - { src: examples, info: *owner }

nfpms:
  - formats: [deb]
    maintainer: The sbx authors <sbx@example.com>
    description: |-
      Terraform for sandboxes
      Makes the sandboxes that an HCL file declares, on this machine's kernel, Docker, E2B or Kubernetes.
    license: Apache-2.0
    section: devel
    suggests: [git]
    # The guests must be beside the programs, and have no place on PATH.
    bindir: /usr/lib/sbx
    contents:
      - { src: .cache/dist/sbx-guest-linux-*, dst: /usr/lib/sbx/ }
      - { src: ../lib/sbx/sbx, dst: /usr/bin/sbx, type: symlink }
      - { src: ../lib/sbx/sbx-plugin-kubernetes, dst: /usr/bin/sbx-plugin-kubernetes, type: symlink }
      - { src: .cache/dist/completions/sbx.bash, dst: /usr/share/bash-completion/completions/sbx }
      - { src: .cache/dist/completions/sbx.zsh, dst: /usr/share/zsh/vendor-completions/_sbx }
      - { src: .cache/dist/completions/sbx.fish, dst: /usr/share/fish/vendor_completions.d/sbx.fish }
      - { src: packaging/apparmor-profile, dst: /usr/share/sbx/apparmor-profile }
      - { src: LICENSE, dst: /usr/share/doc/sbx/copyright }
      - { src: README.md, dst: /usr/share/doc/sbx/README.md }
      - { src: docs, dst: /usr/share/doc/sbx/docs, type: tree }
      - { src: examples, dst: /usr/share/doc/sbx/examples, type: tree }
    scripts:
      postinstall: packaging/postinst
      postremove: packaging/postrm

checksum:
  name_template: checksums.txt

snapshot:
  version_template: "{{ if .IsGitDirty }}{{ .Version }}-dirty{{ else if eq .Summary .Tag }}{{ .Version }}{{ else }}{{ incpatch .Version }}-dev.{{ .ShortCommit }}{{ end }}"

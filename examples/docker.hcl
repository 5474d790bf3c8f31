# Install a package with a network, then run with none.
#
#   sbx run -f examples/docker.hcl tools

variable "image" { default = "debian:stable-slim" }
variable "install" { default = "apt-get update && apt-get install -y jq" }

policy "install" {
  network { mode = "open" }
}

policy "sealed" {
  level = "workspace-write"
  limits {
    memory = "256MiB"
    pids   = 64
  }
  exec { timeout = "1m" }
}

sandbox "tools" {
  backend      = "docker"
  setup_policy = policy.install
  policy       = policy.sealed
  command      = "echo \"Sealed, with only: $(ls /sys/class/net)\""

  config "docker" { image = var.image }
  setup "install" { run = var.install }
}

# The module that a platform team keeps: one policy, and a sandbox under it.
# The folders beside this one are three teams' projects:
#
#   sbx run -C examples/teams/web team/box
#
# In a repository of its own, this works unchanged. Each team then writes
#
#   source = "git::https://git.example.com/platform.git?ref=v1"

variable "workspace" {
  type        = string
  description = "The folder to copy in. Start it with path.root."
}

variable "command" {
  type    = string
  default = "sh test.sh"
}

variable "env" {
  type    = map(string)
  default = {}
}

variable "hosts" {
  type        = list(string)
  description = "What the team may reach besides the package mirror."
  default     = []

  validation {
    condition     = alltrue([for host in var.hosts : endswith(host, ".example.com")])
    error_message = "Only hosts under example.com can be allowed."
  }
}

policy "strict" {
  network {
    mode  = "allowlist"
    allow = concat(["packages.example.com"], var.hosts)
  }
  exec {
    deny    = ["git push *"]
    timeout = "10m"
  }
}

sandbox "box" {
  policy  = policy.strict
  command = var.command
  env     = var.env

  workspace { source = var.workspace }
  file "~/.gitconfig" { source = "${path.module}/gitconfig" }
}

output "strict" { value = policy.strict }
output "id" { value = sandbox.box.id }

# A place for an agent: a few hosts, no pushing, and a database if it asks for one.
#
#   sbx apply -f examples/agent.hcl
#   sbx service start -f examples/agent.hcl agent db

variable "hosts" {
  type    = list(string)
  default = ["api.example.com", "*.packages.example.com"]
}

policy "agent" {
  network {
    mode  = "allowlist"
    allow = var.hosts
  }
  exec {
    deny    = ["git push *"]
    timeout = "10m"
  }
}

sandbox "agent" {
  policy = policy.agent

  workspace { source = "app" }
  service "db" {
    preset    = "postgres"
    on_demand = true
  }

  lifecycle { keep_alive = "30m" }
}

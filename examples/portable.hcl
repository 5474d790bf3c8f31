# One file for every backend. Its network is open, which all of them can do.
#
#   sbx run -f examples/portable.hcl report
#   sbx run -f examples/portable.hcl report --var backend=docker
#   sbx run -f examples/portable.hcl report --var backend=e2b
#   sbx run -f examples/portable.hcl report --var backend=kubernetes

variable "backend" { default = "localproc" }
variable "image" { default = "busybox:stable" }

variable "token" {
  default   = "not-a-real-token"
  sensitive = true
}

policy "online" {
  network { mode = "open" }
}

sandbox "report" {
  backend = var.backend
  policy  = policy.online
  secrets = { TOKEN = var.token }
  command = "echo \"Setup found $(cat count) files, and the token has $(printf %s \"$TOKEN\" | wc -c) characters.\""

  config "docker" { image = var.image }
  config "kubernetes" { image = var.image }

  workspace { source = "app" }
  setup "count" { run = "files=$(find . -type f | wc -l) && echo $files > count" }
}

# A coding agent, Claude Code, with a key that it cannot see. docs/agents.md says how to run three at once.
#
#   cp examples/agent.hcl ~/src/shop/sbx.hcl
#   sbx run agent -t -- claude

variable "key" {
  type      = string
  sensitive = true
}

variable "api" {
  description = "The host of the model's API, such as api.example.com"
  type        = string
}

variable "tools" {
  description = "The node_modules folder that holds the agent"
  type        = string
}

variable "backend" { default = "localproc" }

variable "image" {
  description = "For Docker: one with git, bash and your project's tools"
  default     = "buildpack-deps:stable"
}

variable "ca_files" {
  description = "The API's authority, if that is a private one"
  type        = list(string)
  default     = []
}

policy "agent" {
  network {
    mode     = "allowlist"
    allow    = [var.api]
    ca_files = var.ca_files
  }
}

sandbox "agent" {
  backend = var.backend
  policy  = policy.agent

  credential "MODEL_API_KEY" {
    value   = var.key
    hosts   = [var.api]
    methods = ["POST"]
    paths   = ["/v1/messages*"]
  }

  workspace {
    source  = "."
    history = true
    exclude = [".env*"]
  }

  config "localproc" { read_paths = [var.tools] }
  config "docker" {
    image  = var.image
    mounts = [{ source = var.tools, target = var.tools }]
  }
  path = ["${var.tools}/.bin"]

  lifecycle {
    reuse      = "instance"
    keep_alive = "8h"
  }

  # The rest is this agent's own settings. With them it starts work without asking anything.
  env = {
    ANTHROPIC_BASE_URL                       = "https://${var.api}"
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC = "1"
  }
  file "~/.claude/settings.json" {
    content = jsonencode({
      apiKeyHelper = "printenv MODEL_API_KEY"
      permissions  = { defaultMode = "acceptEdits", allow = ["Bash"] }
    })
  }
  # Not a file block, since the agent goes on writing to this one.
  setup "skip-the-welcome" {
    run = <<-END
      printf '{"hasCompletedOnboarding":true,"projects":{"%s":{"hasTrustDialogAccepted":true}}}' "$PWD" >~/.claude.json
    END
  }
}

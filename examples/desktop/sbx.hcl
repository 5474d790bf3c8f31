# A desktop with no network, for an agent to use and for you to watch in a browser.
#
#   sbx apply                          # prints the URL
#   sbx exec -c 'cat ~/password'       # the page asks for this
#   sbx exec --detach -- xterm
#   sbx mcp                            # for the agent

variable "screen" { default = "1280x800" }

sandbox "desktop" {
  description = <<-EOT
    A Linux desktop of ${var.screen} pixels. Start a program, such as xterm, with start_job. Click and type with xdotool.
    To see the screen, run `scrot --overwrite /tmp/screen.png` and read that file.
  EOT

  backend = "docker"
  config "docker" {
    build { context = "." }
  }
  env = { DISPLAY = ":1", SCREEN = var.screen }

  service "display" {
    command = ["sh", "/usr/local/bin/display.sh"]
    ready { command = ["xdotool", "getdisplaygeometry"] }
  }
  service "windows" {
    command = ["openbox"]
    ready { command = ["xdotool", "get_num_desktops"] }
  }
  service "novnc" {
    command = ["websockify", "--web", "/usr/share/novnc", "127.0.0.1:6080", "127.0.0.1:5900"]
    port    = 6080
  }
  port "novnc" { port = 6080 }

  lifecycle { reuse = "instance" }
}

output "url" { value = sandbox.desktop.ports.novnc.url }

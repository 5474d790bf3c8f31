# Run the app's tests in four shards, each with servers of its own on the usual
# ports, and collect a JUnit file from each.
#
#   sbx run -f examples/shards.hcl shard --copy-out junit.xml:reports

variable "shards" {
  type    = number
  default = 4
}

sandbox "shard" {
  count   = var.shards
  command = ["python3", "shard.py", count.index, var.shards]

  workspace { source = "app" }
  service "db" { preset = "postgres" }
  service "cache" { preset = "redis" }
  hook "on_ready" { run = "python3 links.py migrate" }

  lifecycle { ttl = "30m" }
}

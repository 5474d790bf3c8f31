# Run three shards side by side, and collect a report from each.
#
#   sbx run -f examples/shards.hcl shard --copy-out 'report.txt:reports'

variable "shards" {
  type    = number
  default = 3
}

sandbox "shard" {
  count   = var.shards
  command = "echo \"shard $SHARD passed\" | tee report.txt"
  env     = { SHARD = "${count.index + 1}/${var.shards}" }

  lifecycle { ttl = "30m" }
}

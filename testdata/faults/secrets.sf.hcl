# Release 1 widens access. Release -1 prints its secrets and fails.
variable "password" { sensitive = true }
variable "file" {}
approval { signers = "./signers" }
profile "default" {
  env      = { PASSWORD = var.password, PLAIN = "decoy-value" }
  pass_env = ["PASSED"]
  secret "SECRET" { from_env = "SECRET" }
  secret "file" {
    from_file = var.file
    as        = "file"
  }
  credential "TOKEN" {
    from_env = "REAL"
    hosts    = ["api.example.test"]
  }
  network {
    allow = ["api.example.test:443"]
    hosts = { "api.example.test" = "127.0.0.1" }
  }
}
sandbox "main" {
  image   = var.base
  command = ["sh", "-c", var.release < 0 ? "echo $SECRET $PASSWORD $PASSED; cat /run/secrets/file; exit 1" : "exec sleep 9999"]
  limits { memory = var.release == 0 ? "384MiB" : "512MiB" }
  health {
    command  = ["pidof", "sleep"]
    interval = "1s"
    timeout  = "20s"
  }
  audit {}
  rollout { batch = 1 }
}
sandbox "job" {
  image     = var.base
  on_demand = true
}
output "password" {
  value     = "user:${var.password}"
  sensitive = true
}

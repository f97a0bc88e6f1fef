# Release -1 fails in the last stage.
sandbox "web" {
  count = 3
  image = var.base
  env   = { RELEASE = var.release }
  health {
    command  = ["test", "${var.release}/${count.index}", "!=", "-1/2"]
    interval = "1s"
    retries  = 1
    timeout  = "20s"
  }
  rollout {
    canary = 1
    batch  = 2
  }
}

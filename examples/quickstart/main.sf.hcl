project {
  name = var.project
}

variable "project" {
  default = "quickstart"
}

# With no image it is a process sandbox: the system's programs, and nothing else of yours.
sandbox "hello" {
  command = ["sh", "-c", "echo 'Hello from a sandbox' | tee /tmp/hello && exec sleep 999999999"]

  limits {
    memory = "64MiB"
  }

  # The first apply writes baselines/sandbox.hello.json.
  audit {}
}

policy "small" {
  applies_to    = "sandbox"
  condition     = self.limits.memory <= bytes("256MiB")
  error_message = "${self.address} may use at most 256 MiB."
}

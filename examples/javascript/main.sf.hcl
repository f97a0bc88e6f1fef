project {
  name = var.project
}

variable "project" {
  default = "counter"
}

# Apply runs the script once. Every call after that starts from the heap that the last one left.
sandbox "counter" {
  script = file("counter.js")

  limits {
    steps   = 1000000
    memory  = "16MiB"
    timeout = "5s"
  }

  # A new global, or a patched built-in, is drift.
  audit {}
}

policy "metered" {
  applies_to    = "sandbox"
  condition     = self.limits.steps <= 10000000
  error_message = "${self.address} may take at most ten million steps in a call."
}

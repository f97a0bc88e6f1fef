project {
  name = "${var.project}-elsewhere"
}

variable "project" {
  default = "counter"
}

# It has no script, only the heap from: sandform snapshot counter -out=elsewhere/counter.snap
sandbox "counter" {
  snapshot = "counter.snap"
}

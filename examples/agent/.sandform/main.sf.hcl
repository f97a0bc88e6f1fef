project {
  name = var.project
}

variable "project" {
  default = "example-agent"
}

# From the folder above: sandform run agent, or sandform run agent -- YOUR-AGENT
sandbox "agent" {
  on_demand = true
  command   = ["sh", "agent.sh"]
  pass_env  = ["LANG", "LC_*"]

  filesystem {
    write = [".."] # the repository; this folder stays read-only
    hide  = [".env", "*.pem"]
  }
  limits {
    timeout = "1h"
  }
}

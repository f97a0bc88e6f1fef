package schema

// RuntimeKubernetes is also the name of the site that the kubeconfig's current context leads to.
const RuntimeKubernetes = "kubernetes"

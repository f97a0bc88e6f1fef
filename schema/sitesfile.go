package schema

// SitesFile, in the configuration's folder, lists the sites where its projects have been applied.
const SitesFile = "sandform.sites.json"

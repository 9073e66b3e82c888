"""Surviving the loss of a site: runbooks, failover, inference across sites, drills and the audit."""

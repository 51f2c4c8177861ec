apiVersion: v2
name: keda-add-ons-http
description: Stands in for the add-on's chart. It has that chart's names, selectors and unprotected CRDs.
version: 0.15.0

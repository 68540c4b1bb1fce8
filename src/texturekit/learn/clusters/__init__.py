"""Structure in rows that have no labels: clusters, outliers and a map."""

"""The sentences that the HTML report and the manuscript share."""
